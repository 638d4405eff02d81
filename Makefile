# Every target sets up .venv first if it has to.
BIN := .venv/bin
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))

.PHONY: book test lab peers

book: .venv/.ready
	$(BIN)/owpa book

test: .venv/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m pytest

lab: .venv/.ready
	$(BIN)/jupyter lab notebooks

# The benchmark's baseline, in a folder of its own. Only its solvers are used.
peers: .venv/.ready
	$(BIN)/python -m pip install --quiet --upgrade --target .venv-peers --no-deps \
		stable-worldmodel==0.1.1 gymnasium farama-notifications cloudpickle loguru

$(BIN)/python:
ifneq ($(CONDA),)
	$(CONDA) env create --yes --quiet --prefix ./.venv --file environment.yml
ifeq ($(shell uname),Linux)
	$(CONDA) install --yes --quiet --prefix ./.venv --override-channels --channel conda-forge \
		--file .ci/linux-packages.txt
endif
else
	python3 -m venv .venv
	$(BIN)/python -m pip install --quiet uv
endif

# uv leaves bytecode out unless asked, and where Python may not write it, every start compiles again.
.venv/.ready: pyproject.toml | $(BIN)/python
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable ".[dev]"
	touch $@
