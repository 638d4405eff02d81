import mujoco
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from owpa_utils.errors import OwpaError
from owpa_utils.sim.faults import Fault
from owpa_utils.sim.kitchens import load_kitchen
from owpa_utils.sim.panda import HOME_JOINTS, panda_spec
from owpa_utils.sim.reaching import traps
from owpa_utils.sim.rollout import drive, execute
from owpa_utils.sim.scene import Box, Scene
from owpa_utils.sim.seeds import stream
from owpa_utils.sim.stepper import Simulator
from owpa_utils.sim.task import OBSTACLE
from owpa_utils.sim.workspace import HOME, MAX_STEP, REACH, add_up, propose, target_of

vectors = arrays(float, 3, elements=st.floats(-1, 1))


def room_with_slab(top):
    """An empty room but for a wide, level slab in front of the robot."""
    spec, box = panda_spec(), Box(np.array([0.2, -1, top - 0.1]), np.array([1, 1, top]))
    body = spec.worldbody.add_body(name="obstacle", pos=box.centre)
    body.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=box.size / 2)
    return Simulator(Scene(spec, box))


def test_home_is_where_the_paper_has_it():
    sim = room_with_slab(0.5)
    sim.set_joints(HOME_JOINTS)
    assert sim.hand == pytest.approx(HOME, abs=1e-3)


@given(vectors, vectors)
def test_targets_keep_to_the_ball_and_the_step(offset, command):
    hand = HOME + 0.2 * offset
    target = target_of(hand, command)
    assert np.linalg.norm(target - HOME) <= REACH + 1e-9
    assert np.linalg.norm(target - hand) <= MAX_STEP + 1e-9


def test_free_moves_arrive_within_a_millimetre():
    sim = room_with_slab(0.5)
    commands = np.random.default_rng(0).uniform(-0.05, 0.05, (20, 3))
    for target in add_up(sim.hand, commands):
        move = sim.move(target - sim.hand)
        assert np.linalg.norm(move.hand - target) < 0.001
        assert not (move.hit_obstacle or move.hit_kitchen or move.strained)


def test_clearance_is_the_height_of_the_lowest_vertex():
    """MuJoCo alone answers zero for some of these poses."""
    sim = room_with_slab(0.95)
    model, data = sim.model, sim.data
    fingers = [model.geom(f"robot0_gripper0_right_finger{n}_collision").id for n in (1, 2)]
    for point in np.random.default_rng(0).uniform([0.38, -0.2, 0.94], [0.5, 0.2, 1.15], (300, 3)):
        assert sim.place(point)
        heights = []
        for geom in fingers:
            mesh = model.geom_dataid[geom]
            vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
            heights.append((vertices @ data.geom_xmat[geom][6:]).min() + data.geom_xpos[geom, 2])
        assert sim.clearance() == pytest.approx(min(heights) - 0.95, abs=5e-4)


def test_a_wall_stops_the_hand():
    sim = room_with_slab(1.15)
    move = sim.move([0.05, 0, -0.28])
    assert move.hit_obstacle
    assert not move.hit_kitchen
    assert 1.15 < move.hand[2] < 1.17
    assert -0.002 < sim.clearance() <= 0


def test_contact_in_the_middle_of_a_move_counts(kitchen):
    runs = [execute(kitchen, actions) for actions in propose(kitchen.rng("candidates", 0), 40)]
    hit = np.array([run.touched(OBSTACLE) for run in runs])
    clearance = np.array([run.state().clearances[OBSTACLE][1:] for run in runs])
    assert (hit & (clearance > 0.005)).any()
    assert hit[clearance < -1e-5].all()


def test_restoring_equals_not_stopping_even_in_contact():
    kitchen = load_kitchen(1)
    sim, actions = kitchen.sim, propose(stream(0, "candidates", 0), 4)
    half_way = kitchen.task.waypoints("direct")[:8]
    drive(kitchen, half_way)
    assert sim.clearance() <= 0
    restored = [execute(kitchen, sequence).joints for sequence in actions]
    backwards = [execute(kitchen, sequence).joints for sequence in actions[::-1]]
    assert np.array_equal(backwards[::-1], restored)
    for sequence, expected in zip(actions, restored, strict=True):
        drive(kitchen, half_way)
        for action in sequence:
            sim.move(action)
        assert np.array_equal(sim.joints, expected[-1])


@pytest.mark.parametrize(
    ("fault", "moved"),
    [
        (Fault("stuck"), [0, 0, 0]),
        (Fault("drift", drift=(0, 0, 0.04)), [0, 0, 0.04]),
        (Fault("reversed", axis=1), [0.06, -0.08, 0]),
        (Fault("half_gain"), [0.03, 0.04, 0]),
        (Fault("guard"), [0.06, 0.08, 0]),
    ],
)
def test_faults(fault, moved):
    sim = room_with_slab(0.5)
    sim.fault, before = fault, sim.hand
    assert sim.move([0.06, 0.08, 0]).hand - before == pytest.approx(moved, abs=1e-3)


def test_the_guard_makes_a_trap_uncontrollable(kitchen):
    def spread():
        ends = [execute(kitchen, [move]).hands[-1] for move in ([0, 0, 0.1], [0, 0.1, 0])]
        return np.ptp(ends, axis=0).max()

    next(traps(kitchen.sim, kitchen.rng("trap")))
    assert spread() > 0.05
    kitchen.sim.fault = Fault("guard")
    assert spread() < 0.001


@pytest.mark.parametrize("command", [[0, 0], [0, np.nan, 0], [[0, 0, 0]]])
def test_a_bad_command_is_refused(kitchen, command):
    with pytest.raises(OwpaError, match=r"finite numbers of shape \[3\]"):
        kitchen.sim.move(command)
