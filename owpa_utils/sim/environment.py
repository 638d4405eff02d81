"""Any task as a Gymnasium environment."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

from owpa_utils.errors import OwpaError, one_of, whole
from owpa_utils.sim.kitchens import BUILTIN, FRAME_SIZE, Kitchen, anchored, checked_size
from owpa_utils.sim.rollout import Rollout
from owpa_utils.sim.seeds import TRAINING

Frames = dict[str, np.ndarray]


class KitchenEnv(gymnasium.Env):
    """`reset(seed=7)` is kitchen 7. Without a seed it draws a training kitchen.

    An observation holds each camera's frame. An action is a move, in units of the longest one.
    `judge` scores the rollout so far; the reward is that score's gain, and `info` holds the truth.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012 (Gymnasium's own)

    def __init__(
        self,
        task: str,
        judge: Callable[[Rollout], Any],
        kitchens: str = BUILTIN,
        size: tuple[int, int] = FRAME_SIZE,
        steps: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        self.render_mode = render_mode and one_of("render mode", render_mode, ["rgb_array"])
        self._task, self._judge, self._source = task, judge, anchored(kitchens)
        self._size = size = checked_size(size)
        self.kitchen = Kitchen(TRAINING[0], task=task)
        about = self.kitchen.task
        self._steps = whole("steps", about.steps if steps is None else steps, 1, 10_000)
        self._rollout: Rollout | None = None
        self.action_space = Box(-1, 1, (about.actions.size,), np.float32)
        self.observation_space = Dict({n: Box(0, 255, (*size, 3), np.uint8) for n in about.cameras})

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Frames, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is None:
            if self._source != BUILTIN:
                raise OwpaError(f"give the seed of a kitchen in {self._source}: reset(seed=N)")
            seed = TRAINING[self.np_random.integers(len(TRAINING))]
        self.kitchen = Kitchen(seed, self._source, task=self._task)
        self._rollout, self._reward = Rollout(self.kitchen), 0.0
        return self._frames(), self._info(self._judge(self._rollout))

    def step(self, action: np.ndarray) -> tuple[Frames, float, bool, bool, dict[str, Any]]:
        if self._rollout is None:
            raise OwpaError("no episode is running: call reset")
        space = self.kitchen.task.actions
        self._rollout.step(space.checked(action) * space.longest)
        score = self._judge(self._rollout)
        gain, self._reward = score.reward - self._reward, score.reward
        ended = score.success or score.broken
        timed_out = not ended and len(self._rollout.moves) >= self._steps
        if ended or timed_out:
            self._rollout = None
        return self._frames(), gain, ended, timed_out, self._info(score)

    def render(self) -> Any:
        return np.hstack(list(self._frames().values())) if self.render_mode else None

    def _frames(self) -> Frames:
        frames = self.kitchen.frames(size=self._size)
        return dict(zip(self.kitchen.task.cameras, frames, strict=True))

    def _info(self, score: Any) -> dict[str, Any]:
        truth = {**self.kitchen.state().positions, **self.kitchen.task.places()}
        marks = {"is_success": score.success, "contact": score.contact, "distance": score.distance}
        return {**{n: np.array(p) for n, p in truth.items()}, "seed": self.kitchen.seed, **marks}
