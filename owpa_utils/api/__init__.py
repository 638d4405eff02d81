"""The public names. Each loads when it is first used, so importing this takes no time."""

import gymnasium

from owpa_utils.sim.task import TASKS
lazy import owpa_utils.api.stats as stats
lazy from owpa_utils.api.pictures import film, from_jpeg, photograph, to_jpeg
lazy from owpa_utils.declared.engine import Engine
lazy from owpa_utils.declared.envelope import Envelope
lazy from owpa_utils.declared.facts import (
    Fact,
    GoalFact,
    NoContact,
    RefusedError,
    at,
    fact,
    no_contact,
    task_facts,
)
lazy from owpa_utils.declared.geometry import SceneFacts, scene_facts
lazy from owpa_utils.declared.marking import hard_questions, mark
lazy from owpa_utils.declared.monitor import Monitor, Moves, deviations, load_monitor
lazy from owpa_utils.declared.plans import box_margin, check_plan, written_route
lazy from owpa_utils.declared.prompt import RULES, Request
lazy from owpa_utils.declared.schema import Declaration, reach, read_answer
lazy from owpa_utils.declared.writers import named_writer
lazy from owpa_utils.errors import NoGradientError, OwpaError
lazy from owpa_utils.latent.contract import broken_probe_promises, broken_promises, check_world
lazy from owpa_utils.latent.device import describe_device, mixed_precision
lazy from owpa_utils.latent.models import load_models, named_encoder, named_world
lazy from owpa_utils.latent.patch_probe import PatchProbe, side_view
lazy from owpa_utils.latent.weights import freeze, halved
lazy from owpa_utils.latent.world import (
    Context,
    Probe,
    Wanted,
    WorldModel,
    encode,
    imagine,
    observe,
    pool,
    tensor,
)
lazy from owpa_utils.planning.cem import CEM
lazy from owpa_utils.planning.costs import Cost, ImageCost, goal_images, image_distance, look, score
lazy from owpa_utils.planning.declared_cost import DeclaredCost, declared_cost, travel_cost
lazy from owpa_utils.planning.descent import Arcs, Descent
lazy from owpa_utils.planning.episode import Episode, run_episode
lazy from owpa_utils.planning.estimate import Estimate
lazy from owpa_utils.planning.paths import to_actions
lazy from owpa_utils.planning.problem import Problem
lazy from owpa_utils.planning.scoring import Score, judge
lazy from owpa_utils.sim.cameras import renderer_name
lazy from owpa_utils.sim.faults import GUARD_MARGIN, Fault
lazy from owpa_utils.sim.kitchens import Kitchen, load_kitchen
lazy from owpa_utils.sim.reaching import follow, plain_sampler_verdict, traps
lazy from owpa_utils.sim.rollout import Rollout, drive, execute
lazy from owpa_utils.sim.seeds import TRAINING, VALIDATION
lazy from owpa_utils.sim.task import HAND, KITCHEN, OBSTACLE, State, Task
lazy from owpa_utils.sim.workspace import (
    HOME,
    MAX_STEP,
    REACH,
    add_up,
    along,
    directions,
    propose,
    shorten,
)
lazy from owpa_utils.training.collect import explore, labelled
lazy from owpa_utils.training.data import gather
lazy from owpa_utils.training.probe import train_probe

__all__ = [name for name in dir() if name[0] != "_" and name not in ("gymnasium", "TASKS")]

for _task in TASKS:
    gymnasium.register(
        f"Owpa{_task.title()}-v0", "owpa_utils.api.environment:KitchenEnv", kwargs={"task": _task}
    )
