"""One round of 1024 candidates × 5 steps: our scoring beside a plain loop over the same weights."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from owpa_utils.api.stats import spearman
from owpa_utils.bench.clock import clock
from owpa_utils.latent.device import full_precision
from owpa_utils.latent.models import load_models
from owpa_utils.latent.predictor import Predictor
from owpa_utils.latent.world import observe, tensor
from owpa_utils.planning.costs import Cost, ImageCost, goal_images, look, score
from owpa_utils.planning.declared_cost import declared_cost
from owpa_utils.sim.kitchens import load_kitchen
from owpa_utils.sim.workspace import propose

BATCHES = (8, 32, 128)


@torch.no_grad()
def plain_round(
    predictor: Predictor, seen: Tensor, cost: Cost, actions: Tensor, batch: int
) -> Tensor:
    """The obvious way: in float32, every step's features for both cameras, and then the cost."""
    with full_precision():
        start, code = predictor.encode(seen)
        costs = []
        for chunk in actions.split(batch):
            pose, frames = start.expand(len(chunk), 3), []
            for action in chunk.unbind(1):
                pose = predictor.step(pose, code, action)
                frames.append(predictor.decode(seen, start, code, pose))
            costs.append(cost(torch.stack(frames, 1), chunk))
    return torch.cat(costs)


@torch.no_grad()
def _timed(work: Callable[[], Tensor], repeats: int) -> tuple[float, np.ndarray]:
    times = []
    for _ in range(repeats):
        started = clock()
        costs = work().cpu().numpy()
        times.append(clock() - started)
    return min(times), costs


def compare_rounds(seed: int, candidates: int = 1024) -> dict[str, float]:
    """`round_speedup` is the smaller of the image cost's and the declared cost's."""
    kitchen, (world, probe) = load_kitchen(seed), load_models()
    costs = {
        "image": ImageCost(goal_images(kitchen, world)),
        "declared": declared_cost(kitchen, probe),
    }
    kitchen.reset()
    context = observe(kitchen, world)
    actions = tensor(propose(kitchen.rng("candidates"), candidates))
    results: dict[str, float] = {}
    for name, cost in costs.items():
        look(world, context, cost)
        ours, our_costs = _timed(partial(score, world, context, cost, actions), 2)
        runs = {
            b: _timed(partial(plain_round, world.predictor, context.features, cost, actions, b), 2)
            for b in BATCHES
        }
        batch = min(runs, key=lambda b: runs[b][0])
        results |= {
            f"round_{name}_seconds": ours,
            f"round_{name}_plain_seconds": runs[batch][0],
            f"round_{name}_plain_batch": batch,
            f"round_{name}_speedup": runs[batch][0] / ours,
            f"round_{name}_spearman": spearman(our_costs, runs[batch][1]),
        }
    return results | {
        f"round_{key}": min(results[f"round_{name}_{key}"] for name in costs)
        for key in ("speedup", "spearman")
    }
