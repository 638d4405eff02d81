# Python dependencies are listed once, in pyproject.toml. This file adds what pip cannot give.
name: owpa
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
