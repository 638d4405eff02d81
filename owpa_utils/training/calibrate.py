"""Sets the probe's two thresholds, on kitchens that it was not trained on."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.metrics import roc_curve

from owpa_utils.declared.facts import no_contact
from owpa_utils.errors import OwpaError
from owpa_utils.latent.device import mixed_precision
from owpa_utils.latent.world import encode, imagine, observe, tensor
from owpa_utils.planning.costs import look
from owpa_utils.planning.declared_cost import DeclaredCost
from owpa_utils.sim.kitchens import Kitchen
from owpa_utils.sim.rollout import drive, execute
from owpa_utils.sim.task import OBSTACLE
from owpa_utils.sim.workspace import propose

MISS_RATE = 0.05  # of colliding candidates that the guardrail may let through
ACCURACY_NOISE = 0.005  # the standard error of contact's balanced accuracy in 50 kitchens
NEAR = 0.05  # metres from the obstacle, within which contact is hardest to read


@torch.no_grad()
def trial_readings(
    kitchen: Kitchen, state: int, count: int, world: Any, probe: Any
) -> pd.DataFrame:
    """Random candidates, after `state` quarters of the direct path: as read, and in truth."""
    drive(kitchen, kitchen.task.waypoints("direct")[: 4 * state])
    context, actions = observe(kitchen, world), propose(kitchen.rng("candidates", state), count)
    cost = DeclaredCost(probe, [no_contact(OBSTACLE)])
    look(world, context, cost)
    path = cost.path(imagine(world, context, actions, wrist=False), tensor(actions))
    done = [execute(kitchen, candidate) for candidate in actions]
    ends = np.array([each.joints[-1] for each in done])
    truth, features = kitchen.state(ends), encode(kitchen, world, ends)
    with mixed_precision():
        reading = probe(features)
        contact = probe.contact_score(reading)
    return pd.DataFrame(
        {
            "collided": [each.touched(OBSTACLE).any() for each in done],
            "least": cost.engine.slack(path).amin(1).cpu(),
            "clearance": truth.clearances[OBSTACLE],
            "contact_score": contact.cpu(),
            "hand_error": np.linalg.norm(reading.hand.cpu().numpy() - truth.hand, axis=1),
        }
    )


def contact_threshold(score: ArrayLike, clearance: ArrayLike) -> float:
    """Of the thresholds that are as good as the best in all frames, the best near the obstacle."""
    score, clearance = np.asarray(score), np.asarray(clearance)
    # Zero weights would drop thresholds, and the two curves must share theirs.
    (false, found, above), (false_near, *_) = (
        roc_curve(clearance <= 0, score, sample_weight=weight, drop_intermediate=False)
        for weight in (None, (clearance < NEAR) + 1e-12)
    )
    overall = (found - false)[:-1] / 2
    near = np.where(overall >= overall.max() - ACCURACY_NOISE, (found - false_near)[:-1], -np.inf)
    return float(above[near.argmax() + 1])  # the highest score that is still called free


def thresholds(states: list[pd.DataFrame]) -> dict[str, float]:
    """From the `trial_readings` of many states."""
    rows = pd.concat(states)
    # A state that starts in contact makes every candidate collide, and would flatter the margin.
    missed = [s.loc[s["collided"], "least"] for s in states if 0 < s["collided"].mean() < 1]
    if not missed or (rows["clearance"] <= 0).nunique() < 2:
        raise OwpaError("too few contacts to calibrate the probe on: give it more kitchens")
    return {
        "threshold": contact_threshold(rows["contact_score"], rows["clearance"]),
        "margin": float(pd.concat(missed).quantile(1 - MISS_RATE)),
        "miss_rate": MISS_RATE,
        "validation_hand_error_mm": 1000 * float(rows["hand_error"].mean()),
    }
