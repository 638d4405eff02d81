# Python packages are listed once, in pyproject.toml, and `make` takes them all from PyPI:
# conda-forge has no PyTorch for Python 3.15. On Linux, `make` adds .ci/linux-packages.txt.
name: owpa
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.15
  - pip
  - actionlint
