"""The set-up's decisions, with fake tools; the step benchmark; and the Colab notebooks."""

import ast
import os
import shutil
import subprocess
import tomllib
import warnings

import nbformat
import pytest
from conftest import python

from owpa_utils.bench.stepper import BASELINE, BASELINE_TIMESTEP, compare_steppers, drive
from owpa_utils.errors import OwpaError
from owpa_utils.locations import ROOT
from owpa_utils.publishing.chapters import chapters
from owpa_utils.publishing.colab import colab_copy
from owpa_utils.sim.stepper import Simulator

PEERS = ROOT / ".venv-peers"

# One script plays every tool. It fails at the call that $FAIL names, and is killed at $KILL's.
TOOL = r"""#!/bin/sh
call="${0##*/} $*"
echo "$call" >> "$LOG"
case $call in
  *_base_executable*) echo "$0" ;;
  *"-m venv"*) mkdir -p .venv/bin; cp "$0" .venv/bin/python; mark="touch .venv/pyvenv.cfg" ;;
  *"env create"*) mkdir -p .venv/bin; cp "$0" .venv/bin/python; mark="mkdir .venv/conda-meta" ;;
esac
case $call in *"${FAIL:-no such call}"*) exit 1 ;; esac
$mark
case $call in *"${KILL:-no such call}"*) kill -KILL $PPID; exit ;; esac
case $call in *"-m pip install"*) cp "$0" .venv/bin/uv ;; esac
"""


class Checkout:
    """The set-up's files, on a machine that has only `tools`."""

    def __init__(self, folder, *tools):
        self.root, self.path, self.log = folder / "a checkout", folder / "bin", folder / "log"
        self.venv = self.root / ".venv"
        shutil.copytree(ROOT / ".ci", self.root / ".ci")
        for name in ("Makefile", "pyproject.toml"):
            shutil.copy(ROOT / name, self.root)
        self.path.mkdir()
        for name in "bash cp find ls make mkdir mv rm rmdir touch uname".split():  # noqa: SIM905
            (self.path / name).symlink_to(shutil.which(name))
        for name in tools:
            (self.path / name).write_text(TOOL)
            (self.path / name).chmod(0o755)

    def make(self, *arguments, succeeds=True, **variables):
        """What it said. The tools' calls are left in `calls`."""
        self.log.write_text("")
        env = {"PATH": str(self.path), "LOG": str(self.log), **variables}
        done = subprocess.run(
            ["make", "setup", *arguments], cwd=self.root, env=env, capture_output=True, text=True
        )
        assert (done.returncode == 0) == succeeds, done.stderr
        self.calls = self.log.read_text()
        return done.stderr


@pytest.fixture(params=["micromamba", "python3.15"])
def checkout(request, tmp_path):
    return Checkout(tmp_path, request.param)


def test_packages_are_installed_once_with_bytecode_and_again_when_their_list_changes(checkout):
    checkout.make()
    assert "--compile-bytecode" in checkout.calls
    assert "compileall" in checkout.calls
    assert checkout.make() == ""
    assert "install" not in checkout.calls
    os.utime(checkout.venv / ".ready", (0, 0))
    assert "rebuilding" not in checkout.make()
    assert "uv pip install" in checkout.calls


@pytest.mark.parametrize("how", ["FAIL", "KILL"])
@pytest.mark.parametrize("step", [0, 1, 2])
def test_a_broken_set_up_never_leaves_make_stuck(checkout, how, step):
    first = "env create" if (checkout.path / "micromamba").exists() else "-m venv"
    checkout.make(succeeds=False, **{how: (first, "-m pip install", "uv pip install")[step]})
    assert (".venv is half built: rebuilding it" in checkout.make()) == (how == "KILL")
    assert (checkout.venv / ".ready").exists()


def test_an_older_environment_is_rebuilt_but_only_if_a_new_one_can_be(checkout):
    checkout.make()
    (checkout.venv / "bin/python").write_text("#!/bin/sh\nexit 1")
    (old := checkout.venv / "old").touch()
    said = checkout.make("ROUTE=venv", "PYTHON=/no/python", succeeds=False)
    assert "/no/python is missing" in said
    assert old.exists()
    assert ".venv is not on Python 3.15 or later: rebuilding it" in checkout.make()
    assert not old.exists()


def test_a_folder_that_is_not_an_environment_is_left_alone(checkout):
    checkout.venv.mkdir()
    (notes := checkout.venv / ".notes").touch()
    assert "not a Python environment" in checkout.make(succeeds=False)
    notes.unlink()
    checkout.make()


def test_the_route_can_be_forced_and_is_then_kept(tmp_path):
    checkout = Checkout(tmp_path, "micromamba", "python3.15")
    checkout.make()
    assert ".venv was built by conda: rebuilding it" in checkout.make("ROUTE=venv")
    assert "micromamba" not in checkout.calls
    assert checkout.make() == ""
    assert "ROUTE is conda or venv" in checkout.make("ROUTE=pip", succeeds=False)


def test_a_missing_tool_is_named(tmp_path):
    checkout = Checkout(tmp_path)
    assert "python3.15 is missing" in checkout.make(succeeds=False)
    assert "needs micromamba" in checkout.make("ROUTE=conda", succeeds=False)
    assert not checkout.venv.exists()


def test_every_file_asks_for_the_same_python():
    version = (ROOT / ".python-version").read_text().strip()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["requires-python"] == f">={version}"
    assert f"python={version}\n" in (ROOT / "environment.yml").read_text()
    assert f"python{version}" in (ROOT / ".ci/setup").read_text()
    assert f'"{version}"' in colab_copy(chapters()["scene"], "owner/name").cells[1].source


@pytest.mark.parametrize("category", [DeprecationWarning, FutureWarning])
def test_a_deprecation_that_we_cause_is_an_error(category):
    with pytest.raises(category):
        warnings.warn_explicit("old", category, "stepper.py", 1, module="owpa_utils.sim.stepper")


def test_our_side_of_the_step_benchmark_drives_every_leg_at_both_steps(kitchen):
    for sim in (kitchen.sim, Simulator(kitchen.scene, timestep=BASELINE_TIMESTEP)):
        errors = [error for _, error in drive(sim, kitchen)]
        assert len(errors) == len(kitchen.task.route) - 1
        assert max(errors) < 0.001


@pytest.mark.skipif(not (PEERS / "robosuite").is_dir(), reason="needs `make peers`")
def test_robosuite_drives_the_same_moves():
    results = compare_steppers([3], PEERS)
    assert results["step_moves"] >= 3
    assert results["step_speedup"] > results["step_speedup_equal_steps"] > 1


def test_a_missing_or_broken_baseline_names_its_cure(tmp_path):
    with pytest.raises(OwpaError, match="make peers"):
        compare_steppers([3], tmp_path)
    (python := tmp_path / "robosuite/bin/python").parent.mkdir(parents=True)
    python.write_text("#!/bin/sh\necho No module named robosuite >&2; exit 1")
    python.chmod(0o755)
    with pytest.raises(OwpaError, match=r"No module named robosuite.*make peers"):
        compare_steppers([3], tmp_path)


def test_the_baseline_suits_the_peers_python():
    assert "owpa_utils" not in ast.dump(ast.parse(BASELINE.read_text(), feature_version=(3, 14)))


@pytest.mark.parametrize("name", chapters())
def test_a_colab_copy_suits_an_older_python_and_installs_nothing_into_its_kernel(name):
    notebook = colab_copy(chapters()[name], "owner/name")
    nbformat.validate(notebook)
    _, install, run = (cell.source for cell in notebook.cells)
    ast.parse(f"{install}\n{run}", feature_version=(3, 10))
    assert "git+https://github.com/owner/name" in install
    for line in install.splitlines():
        assert '"pip", "install"' not in line or "--target" in line or '"--python", venv' in line
    assert f'"run", "{name}", "--seed"' in run
    assert f"runs/{name}.html" in run


@pytest.mark.parametrize("preset", ["", "/mine"])
def test_the_renderer_looks_for_drivers_in_a_conda_environment(preset, tmp_path):
    (drivers := tmp_path / "share/glvnd/egl_vendor.d").mkdir(parents=True)
    code = f"import os, sys; sys.prefix = {str(tmp_path)!r}; import owpa_utils.sim"
    name = "__EGL_VENDOR_LIBRARY_DIRS"
    folders = python(f"{code}; print(os.environ[{name!r}])", **{name: preset}).stdout.split(":")
    assert {str(drivers), preset or "/etc/glvnd/egl_vendor.d"} <= set(map(str.strip, folders))
