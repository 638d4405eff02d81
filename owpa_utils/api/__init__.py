"""The names for using the package from Python. The manual's "From Python" page shows them."""

from owpa_utils.declared.monitor import Monitor
from owpa_utils.errors import OwpaError
from owpa_utils.experiments.episode import Episode, run_episode
from owpa_utils.experiments.tasks import declared_cost, goal_images
from owpa_utils.latent.contract import broken_promises
from owpa_utils.latent.hub import DEFAULT_ENCODER
from owpa_utils.latent.probe import Probe
from owpa_utils.latent.world import Context, Wanted, WorldModel
from owpa_utils.measurements.monitoring import as_monitor, monitor_limits
from owpa_utils.measurements.references import EncoderRef, ProbeRef, WeightsRef, world_ref
from owpa_utils.planning.cem import CEM
from owpa_utils.planning.costs import Cost, ImageCost
from owpa_utils.planning.descent import Descent
from owpa_utils.planning.problem import Problem
from owpa_utils.sim.faults import Fault
from owpa_utils.sim.kitchens import BUILTIN, load_kitchen

__all__ = [
    "CEM",
    "Context",
    "Cost",
    "Descent",
    "Episode",
    "Fault",
    "ImageCost",
    "Monitor",
    "OwpaError",
    "Problem",
    "Wanted",
    "WorldModel",
    "broken_promises",
    "declared_cost",
    "goal_images",
    "load_kitchen",
    "load_models",
    "load_monitor",
    "run_episode",
]


def load_models(
    predictor: str = BUILTIN, encoder: str = DEFAULT_ENCODER
) -> tuple[WorldModel, Probe | None]:
    """The world model and its probe, named as in a chapter's parameters. RoboJEPA has no probe."""
    world = world_ref(predictor, EncoderRef.parse(encoder))
    return world.load(), ProbeRef(world.folder).load() if isinstance(world, WeightsRef) else None


def load_monitor() -> Monitor:
    """The book's calibrated monitor, for `run_episode`."""
    return as_monitor(monitor_limits())
