import numpy as np
import pytest

from owpa_utils.declared.envelope import Envelope
from owpa_utils.declared.monitor import Monitor, Moves, deviations
from owpa_utils.sim.faults import Fault
from owpa_utils.sim.workspace import HOME, add_up

COMMANDS = np.array([[0.06, 0.04, 0.02], [-0.02, 0.07, 0.03], [0.04, -0.05, 0.06]])
ROOMY = Envelope(((0, 0, 1, 2), (0, 0, 0, 0.1), (0, 0, 0, 0.1)))
TIGHT = Envelope(((0.1, 0, 0.8, 0.7), (0.15, 0, 0.8, 0.35), (-0.1, 0, 1.05, 0.3)))
MONITOR, NO = Monitor(ROOMY, ((0.003,) * 3,) * 3), np.zeros(3, bool)


def hands(fault):
    return np.vstack([HOME, add_up(HOME, np.array([fault.corrupt(c) for c in COMMANDS]))])


def test_short_commands_are_not_judged():
    still = np.tile(HOME, (4, 1))
    assert not MONITOR.events(Moves(COMMANDS / 10, still, NO)).any()


def test_deviations_by_hand():
    errors = deviations(np.array([0.1, 0, 0]), np.array([0.08, 0.03, 0.04]))
    assert errors == pytest.approx([0.05, 0.02, -0.02])


@pytest.mark.parametrize("kind", ["healthy", "stuck", "drift", "reversed", "half_gain"])
def test_each_fault_is_caught_at_once_and_named(kind):
    moves = Moves(COMMANDS, hands(Fault(kind)), NO)
    assert MONITOR.events(moves)[0] == (kind != "healthy")
    assert MONITOR.diagnose(moves, NO) == kind


@pytest.mark.parametrize("strained", [NO, ~NO])
def test_one_short_move_is_a_block_where_the_arm_has_room(strained):
    moved = hands(Fault())
    moved[1:] -= 0.3 * COMMANDS[0]
    assert MONITOR.events(Moves(COMMANDS, moved, strained)).tolist() == [True, False, False]
    assert MONITOR.diagnose(Moves(COMMANDS, moved, NO), NO) == "blocked"


def test_a_hand_stops_at_the_nearest_point_that_it_can_reach():
    start, targets = np.array([0.2, 0, 1.3]), np.array([[0.1, 0, 1.7], [0.3, 0.1, 1.3]])
    assert TIGHT.end(start, targets) == pytest.approx(
        np.array([[0.1, 0, 1.5], targets[1]]), abs=1e-3
    )
    assert TIGHT.end(np.array([0.3, 0, 1.2]), np.array([0.33, 0, 1.04])) == pytest.approx(
        [0.36, 0, 1.08], abs=1e-3
    )


def held_moves(seed, count, noise=0.0):
    rng = np.random.default_rng(seed)
    commands = rng.uniform(-0.2, 0.2, (count, 1, 3)) * [1, 0.7, 1.5]
    targets = add_up(HOME, commands)
    starts = np.broadcast_to(HOME, targets.shape)
    ends = TIGHT.end(starts, targets) + rng.normal(0, noise, targets.shape)
    return Moves(commands, np.concatenate([starts, ends], 1), TIGHT.room(targets).min(-1) < 0)


def test_calibration_gives_the_rate_asked_for_on_new_data():
    monitor = Monitor.calibrate(TIGHT, held_moves(0, 20_000, 0.004), 0.01)
    assert monitor.events(held_moves(1, 20_000, 0.004)).mean() == pytest.approx(0.01, abs=0.004)


def test_the_reach_is_learned_and_hides_no_fault():
    healthy = held_moves(0, 1500)
    reach = Envelope.fit(healthy.starts[:, 0], healthy.targets[:, 0], healthy.hands[:, 1])
    assert np.array(reach.balls) == pytest.approx(np.array(TIGHT.balls), abs=2e-3)
    monitor = Monitor.calibrate(reach, healthy, 0.01)
    assert not monitor.events(healthy).any()
    halved = Moves(healthy.commands, (healthy.hands + HOME) / 2, healthy.strained)
    assert monitor.events(halved)[healthy.judged].all()


def test_calibration_needs_no_move_near_a_limit():
    commands = np.tile(COMMANDS, (50, 1, 1))
    seen = hands(Fault()) + np.random.default_rng(0).normal(0, 0.002, (50, 4, 3))
    limits = Monitor.calibrate(ROOMY, Moves(commands, seen, np.tile(NO, (50, 1))), 0.05).limits
    assert limits[0] == limits[1] == limits[2]
    assert 0.004 < min(limits[0]) < max(limits[0]) < 0.015
