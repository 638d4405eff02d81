# Every target sets up .venv first if it has to: with conda if there is one, or else with venv.
#   ROUTE=conda or ROUTE=venv   insists on one of them
#   PYTHON=PATH                 the interpreter for venv (default: python3.15, then python3)
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode
ROBOSUITE := .venv-peers/robosuite
# Each test process has one core. It also keeps freed memory, as a chapter's kernel does.
ONE_CORE := OMP_NUM_THREADS=1 MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=134217728

.PHONY: book test lab peers setup

book: setup
	$(BIN)/owpa book

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(ONE_CORE) $(BIN)/python -m pytest -n 2 --dist loadgroup

lab: setup
	$(BIN)/jupyter lab notebooks

# The baselines of `owpa bench`, pinned so that its figures can be repeated.
# stable-worldmodel's solvers run in our process, and need only loguru besides our own packages.
# robosuite's controller fails on MuJoCo 3.10 and later, and 3.9 has no build for Python 3.15.
# Its own list of dependencies would bring NumPy 1 and a desktop's libraries.
peers: setup
	$(INSTALL) --python $(BIN)/python --target .venv-peers --no-deps stable-worldmodel==0.1.1 loguru
	$(BIN)/uv venv --quiet --allow-existing --no-project --python 3.14 $(ROBOSUITE)
	$(INSTALL) --python $(ROBOSUITE) "mujoco==3.9.*" "numba>=0.68.1" opencv-python-headless \
		pillow scipy termcolor tqdm
	$(INSTALL) --python $(ROBOSUITE) --no-deps robosuite==1.5.2

setup:
	@bash .ci/setup
