# Python dependencies are listed once, in pyproject.toml. This file adds what pip gives badly.
name: owpa
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - uv
  - actionlint
  - numpy>=2
  # The solver takes a CUDA build only where there is a GPU; pip's is several gigabytes everywhere.
  - pytorch>=2.13
