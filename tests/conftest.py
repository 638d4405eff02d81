import os
import subprocess
import sys

import pytest
from hypothesis import settings

from owpa_utils.latent.models import load_models
from owpa_utils.sim.kitchens import load_kitchen

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

TINY_WRITER = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session", autouse=True)
def own_home(tmp_path_factory):
    """Tests never read or write the user's results, and never hold a real key."""
    os.environ["OWPA_HOME"] = str(tmp_path_factory.mktemp("home"))
    os.environ.pop("ANTHROPIC_API_KEY", None)


@pytest.fixture
def kitchen():
    return load_kitchen(3)


@pytest.fixture(scope="session")
def models():
    return load_models()


@pytest.fixture(scope="session")
def world(models):
    return models[0]


@pytest.fixture(scope="session")
def probe(models):
    return models[1]


def python(code, **environment):
    """Run code in a new process. The time limit turns a hang into a failure."""
    command, env = [sys.executable, "-c", code], os.environ | environment
    return subprocess.run(command, capture_output=True, text=True, env=env, timeout=240)
