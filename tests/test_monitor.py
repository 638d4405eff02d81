import numpy as np
import pytest

from owpa_utils.declared.monitor import Monitor, deviations, paper_rule
from owpa_utils.declared.reach_monitor import Moves, ReachMonitor
from owpa_utils.sim.faults import Fault
from owpa_utils.sim.workspace import HOME, add_up, shorten

COMMANDS = np.array([[0.06, 0.04, 0.02], [-0.02, 0.07, 0.03], [0.04, -0.05, 0.06]])
MONITOR, NO = Monitor((0.003, 0.003), (0.1, 0.1)), np.zeros(3, bool)
STRICT = ReachMonitor(np.array([0, 0, 1, 2.0]), np.full((3, 3), 0.003))


def hands(fault):
    return np.vstack([HOME, add_up(HOME, np.array([fault.corrupt(c) for c in COMMANDS]))])


@pytest.mark.parametrize(("share", "event"), [(0.19, True), (0.21, False), (-0.5, False)])
def test_the_papers_rule_sees_size_but_not_direction(share, event):
    moved = HOME + share * np.vstack([np.zeros(3), COMMANDS.cumsum(axis=0)])
    assert paper_rule(COMMANDS, moved) == (True, event)


def test_short_commands_are_not_judged():
    still = np.tile(HOME, (4, 1))
    assert paper_rule(COMMANDS / 10, still) == (False, False)
    assert not MONITOR.events(COMMANDS / 10, still, NO).any()


def test_deviations_by_hand():
    _, errors = deviations(
        np.array([[0.1, 0, 0]]), np.array([HOME, HOME + np.array([0.08, 0.03, 0.04])])
    )
    assert errors[0] == pytest.approx([0.05, 0.02])


@pytest.mark.parametrize("kind", ["healthy", "stuck", "drift", "reversed", "half_gain"])
def test_each_fault_is_caught_at_once_and_named(kind):
    moved = hands(Fault(kind))
    assert MONITOR.events(COMMANDS, moved, NO)[0] == (kind != "healthy")
    assert STRICT.diagnose(Moves(COMMANDS, moved, NO, NO)) == kind


def test_one_short_move_is_a_block_unless_the_arm_is_strained():
    moved = hands(Fault())
    moved[1:] -= 0.3 * COMMANDS[0]
    assert STRICT.diagnose(Moves(COMMANDS, moved, NO, NO)) == "blocked"
    assert not MONITOR.events(COMMANDS, moved, ~NO).any()


def test_calibration_gives_the_rate_asked_for_on_new_data():
    rng, commands = np.random.default_rng(0), np.tile(COMMANDS, (4000, 1, 1))
    old, new = hands(Fault()) + rng.normal(0, 0.004, (2, 4000, 4, 3))
    strained = rng.random((4000, 3)) < 0.5
    monitor = Monitor.calibrate(commands, old, strained, 0.05)
    assert monitor.events(commands, new, strained).any(axis=1).mean() == pytest.approx(
        0.05, abs=0.015
    )


def test_the_reach_is_learned_and_a_hand_that_stops_there_is_healthy():
    rng, centre, radius = np.random.default_rng(0), np.array([0.1, 0, 0.8]), 0.6
    commands = rng.uniform(-0.17, 0.17, (500, 1, 3))
    target = add_up(HOME, commands)
    reached = centre + shorten(target - centre, radius)
    positions = np.concatenate([np.broadcast_to(HOME, target.shape), reached], axis=1)
    stopped = np.linalg.norm(target - centre, axis=-1) > radius
    healthy = Moves(commands, positions, stopped, np.zeros_like(stopped))
    monitor = ReachMonitor.calibrate(healthy, 0.01)
    assert monitor.sphere == pytest.approx([*centre, radius], abs=1e-3)
    assert not monitor.events(healthy).any()
    halved = Moves(commands, (positions + HOME) / 2, healthy.strained, healthy.near_limit)
    assert monitor.events(halved)[stopped].all()
