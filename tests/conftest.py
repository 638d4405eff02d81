import os

import pytest
from hypothesis import settings

from owpa_utils.measurements.references import ProbeRef, WeightsRef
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
def world():
    return WeightsRef().load()


@pytest.fixture(scope="session")
def probe():
    return ProbeRef().load()
