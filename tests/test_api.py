"""The public names: each is documented, and each refuses misuse by naming the cause."""

import re

import gymnasium
import numpy as np
import pytest
import torch

from owpa_utils import api
from owpa_utils.chapter.keys import LAYERS, PACKAGE


@pytest.mark.parametrize("name", api.__all__)
def test_a_public_name_has_a_docstring_of_its_own(name):
    value = getattr(api, name)
    if callable(value):
        # A dataclass with no docstring is given its signature as one.
        assert value.__doc__ and not value.__doc__.startswith(f"{name}(")


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_downward_only(layer):
    allowed = {*LAYERS[: LAYERS.index(layer) + 1], "errors", "files", "locations"}
    for path in (PACKAGE / layer).rglob("*.py"):
        imports = r"^\s*(?:lazy )?(?:from|import) (?:owpa_utils(?:\.| import )|\.\.)(\w+)"
        assert set(re.findall(imports, path.read_text(encoding="utf-8"), re.M)) <= allowed, path


def giving(answer):
    class Given(api.Cost):
        wanted = None

        def __call__(self, imagined, actions):
            return answer(len(actions))

    return Given()


def environment(**options):
    env = gymnasium.make("OwpaReach-v0", **{"size": (24, 32)} | options).unwrapped
    env.reset(seed=3)
    return env


@pytest.fixture(scope="module")
def names(world, probe):
    """What a user has to hand after the manual's first example."""
    kitchen = api.load_kitchen(3)
    made = {
        "cost": api.declared_cost(kitchen, probe),
        "context": api.observe(kitchen, world),
        "rollout": api.execute(kitchen, [[0, 0, 0.02]] * 2),
        "search": api.CEM(4, 2, 1, 1),
        "goal": kitchen.task.goal,
        "rng": np.random.default_rng(0),
    }
    public = {name: getattr(api, name) for name in api.__all__}
    return globals() | public | made | {"kitchen": kitchen, "world": world, "probe": probe}


MISUSES = {
    # Kitchens
    "load_kitchen(-1)": "a seed",
    "load_kitchen(7.5)": "a seed",
    "load_kitchen('7')": "a seed",
    "load_kitchen(7, shape='x')": "unknown shape 'x'",
    "load_kitchen(7, task='reech')": "did you mean reach",
    "load_kitchen(7, 'absent')": "no kitchen",
    "kitchen.frames(size=224)": "height and width",
    "kitchen.frames(size=(0, 4))": "a frame's side",
    "kitchen.frames(cameras='side')": "cameras",
    "kitchen.frames(cameras=0)": "cameras",
    "kitchen.frames(goal)": "shape [..., 7]",
    "kitchen.state('goal')": "poses must be",
    "kitchen.pixels([1, 2])": "shape [..., 3]",
    "kitchen.task.waypoints('straight')": "unknown path",
    "kitchen.sim.move('up')": "a command",
    "kitchen.sim.place([0.3, 0.1])": "a place",
    "kitchen.sim.set_joints(goal)": "a pose",
    "kitchen.sim.restore(kitchen.sim.joints)": "snapshot",
    "Fault('stuk')": "did you mean stuck",
    "Fault('drift', drift=0.05)": "drift",
    "Fault('reversed', axis='y')": "axis",
    # Actions
    "execute(kitchen, [0, 0, 0.1])": "shape [step, 3]",
    "execute(kitchen, [[0, 0, np.nan]])": "NaN",
    "execute([[0, 0, 0.1]], kitchen)": "the kitchen",
    "drive(kitchen, goal)": "each point",
    "drive(kitchen, 'direct')": "each point",
    "drive(kitchen.sim, [goal])": "the kitchen",
    "follow(kitchen, [goal])": "the simulator",
    "follow(kitchen.sim, goal)": "shape [N, 3]",
    "rollout.touched('obstacle')": "coffee machine",
    "add_up(np.zeros((2, 3)), goal)": "commands",
    "propose(0, 8)": "rng",
    "propose(rng, 8.0)": "count",
    "explore(kitchen, moves=0)": "moves",
    # Models
    "load_models('absent')": "no predictor",
    "load_models('absent:factory')": "no module absent",
    "named_writer('gpt')": "unknown writer",
    "encode(world, kitchen)": "the model",
    "encode(kitchen, world, [])": "poses",
    "observe(world, kitchen)": "the world model",
    "world.encode(kitchen.frames() / 255)": "uint8",
    "world.encode(kitchen.frames()[0])": "camera",
    "Context(context.features[0])": "[time, camera",
    "Context(context.features.cpu().numpy())": "a tensor",
    "imagine(world, context.features, [[goal]])": "the context",
    "imagine(context, world, [[goal]])": "the world model",
    "imagine(world, context, [goal])": "[candidate, step",
    "imagine(world, context, [[goal * np.nan]])": "NaN",
    "imagine(world, context, [[goal[:2]]])": "[candidate, step, 3]",
    "imagine(world, Context(context.features[:, :1]), [[goal]])": "observe(kitchen, world)",
    "probe(kitchen.frames())": "this probe reads features",
    "probe(context.features[:, :1])": "2 cameras",
    "check_world(kitchen, world)": "a world model",
    # Facts
    "at(goal[:2])": "a place",
    "at('target')": "a place",
    "at(goal, -1)": "tolerance",
    "no_contact(0.02)": "object",
    "fact('stay_under')": "unknown kind of fact",
    "fact('stay_below', height=1.3)": "height",
    "reach(goal, OBSTACLE)": "guardrail",
    "Engine(at(goal))": "facts are a list",
    "Engine([at(goal)], kitchen)": "the scene",
    "task_facts(3)": "the kitchen",
    "scene_facts(kitchen.sim)": "the kitchen",
    "check_plan(read_answer(''), scene_facts(kitchen))": "the declaration",
    "check_plan(reach(goal), kitchen)": "the scene",
    "Request('go', kitchen)": "the scene",
    "Request(None, scene_facts(kitchen))": "an instruction",
    # Costs and planners
    "CEM(elites=1)": "elites",
    "CEM(candidates=8)": "elites",
    "CEM(rounds=0)": "rounds",
    "Descent(rate=-1)": "rate",
    "Arcs(horizon=1)": "horizon",
    "declared_cost(probe, kitchen)": "the kitchen",
    "declared_cost(kitchen, None)": "the probe",
    "declared_cost(kitchen, probe, plan=goal)": "the plan",
    "ImageCost(kitchen.frames())": "goal_images",
    "goal_images(world, kitchen)": "the kitchen",
    "image_distance(context.features, context.features[..., :1])": "different models",
    "look(world, cost, context)": "the cost",
    "score(world, context, cost, [goal])": "[candidate, step",
    "score(world, context, declared_cost(kitchen, probe), [[goal]])": "look(",
    "search(Problem(lambda a: np.full(len(a), np.nan), rng, 3))": "NaN",
    "search(Problem(lambda a: a.sum(1), rng, 3))": "one number for each",
    # Episodes
    "run_episode(world, kitchen, cost, search)": "the kitchen",
    "run_episode(kitchen, (world, probe), cost, search)": "the world model",
    "run_episode(kitchen, world, search, cost)": "the cost",
    "run_episode(kitchen, world, cost, CEM)": "the class CEM",
    "run_episode(kitchen, world, cost, search, 18)": "the monitor",
    "run_episode(kitchen, world, cost, search, steps=0)": "steps",
    "run_episode(kitchen, world, cost, search, seen_in=4)": "seen_in",
    "run_episode(kitchen, world, cost, search, facts=[])": "include a goal",
    "run_episode(kitchen, world, cost, search, facts=[at(goal, thing='mug')])": "'mug'",
    "run_episode(kitchen, world, cost, lambda _: None)": "actions must be",
    "run_episode(kitchen, world, cost, lambda _: goal)": "shape [step, 3]",
    "run_episode(kitchen, world, Cost(), search)": "must define __call__",
    "run_episode(kitchen, world, giving(lambda n: torch.full([n], np.nan)), search)": "NaN",
    "run_episode(kitchen, world, giving(lambda n: np.full(n, np.inf)), search)": "infinite",
    "run_episode(kitchen, world, giving(lambda n: torch.zeros(n, 1)), search)": "one number",
    "run_episode(kitchen, world, giving(lambda n: None), search)": "one number",
    "run_episode(kitchen, world, giving(np.zeros), Descent())": "no finite gradient",
    "judge(kitchen)": "the rollout",
    "environment(size=64)": "height and width",
    "environment(steps=0)": "steps",
    "environment().step([0, 0])": "shape [3]",
    # Pictures, training and statistics
    "film([rollout])": "rollout",
    "film(Rollout(kitchen))": "no move",
    "film(rollout, (25, 32))": "even",
    "film({'a': rollout}, plans={'a': [[goal]]})": "a plan for each",
    "photograph(rollout)": "the kitchen",
    "to_jpeg(kitchen.frames())": "[height, width, 3]",
    "gather([{'features': np.zeros(1)}], 2)": "fewer training sets",
    "gather([{'features': np.zeros(1)}] * 3, 2)": "more training sets",
    "stats.spearman([1, 2, 3], [1, 2])": "one length",
    "stats.top_overlap([1, 2, 3], [1, 2], 1)": "one length",
    "stats.paired([1, 0, 1], [1])": "one length",
    "stats.bootstrap([1, 2, 3], 7)": "one length",
    "stats.wilson(0.8, 50)": "count of successes",
    "stats.wilson(50, 40)": "count of successes",
}


@pytest.mark.parametrize(("call", "cause"), MISUSES.items(), ids=MISUSES)
def test_misuse_is_refused_in_one_line_that_names_the_cause(names, call, cause):
    with pytest.raises(api.OwpaError, match=re.escape(cause)) as caught:
        eval(call, names)
    assert "\n" not in str(caught.value)
    assert not names["kitchen"].busy.locked()


def test_lists_and_arrays_serve_as_well_as_tensors(names):
    assert api.add_up(list(api.HOME), [[0, 0, 0.1]])[0] == pytest.approx([0.247, -0.004, 1.396])
    problem = api.Problem(lambda actions: actions.numpy()[:, 0, 0] ** 2, names["rng"], 1)
    assert abs(api.CEM(64, 8)(problem)[0, 0]) < 0.01
    assert api.at(torch.tensor([0.25, 0, 1], requires_grad=True)) == api.at((0.25, 0, 1))
