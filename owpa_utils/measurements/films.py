"""Episodes side by side as a short video, with the executed and imagined paths drawn on."""

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageDraw

from owpa_utils.api.video import to_webm
from owpa_utils.chapter.palette import BLUE, GREEN, ORANGE, VERMILION
from owpa_utils.experiments.paths import XYZ
from owpa_utils.latent.probe import side_view
from owpa_utils.measurements.episodes import Trial, played
from owpa_utils.sim.cameras import Cameras
from owpa_utils.store.stages import stage
from owpa_utils.store.units import Unit

SIZE = (288, 384)
RATE = 12  # frames a second
FRAMES_A_MOVE = 5


@stage(1, [played, "render"])
def film(trials: tuple[Trial, ...], titles: tuple[str, ...]) -> Unit:
    reels = [_reel(trial, title) for trial, title in zip(trials, titles, strict=True)]
    moments = range(max(map(len, reels)) + RATE)  # it rests on the end for a second
    frames = [np.hstack([reel[min(at, len(reel) - 1)] for reel in reels]) for at in moments]
    return {"rows": pd.DataFrame({"webm": [to_webm(frames, RATE)]})}


def _pixels(points: np.ndarray) -> list[tuple[float, float]]:
    places = (side_view(torch.tensor(points, dtype=torch.float64)).numpy() + 1) / 2 * SIZE[::-1]
    return [(x, y) for x, y in places.tolist()]


def _reel(trial: Trial, title: str) -> list[np.ndarray]:
    unit, room = played(trial=trial), trial.kitchen.load()
    steps, frames, trail, first = unit["steps"], [], [room.task.start], 0
    with Cameras(room.sim, SIZE) as cameras:
        for step in steps.itertuples():
            plan = unit["imagined"].query(f"step == {step.step}")[XYZ].to_numpy(float)
            plan = _pixels(np.concatenate([trail[-1:], plan]))
            touched = steps.loc[: step.Index, ["hit_obstacle", "hit_kitchen"]].any(axis=None)
            for tick in np.linspace(first + 1, first + step.ticks, FRAMES_A_MOVE).astype(int):
                room.sim.set_joints(unit["poses"][tick])
                trail.append(room.sim.hand)
                image = Image.fromarray(cameras()[0])
                draw = ImageDraw.Draw(image)
                draw.line(plan, ORANGE, 3)
                draw.line(_pixels(np.array(trail)), BLUE, 3)
                draw.circle(_pixels(room.task.goal[None])[0], 6, outline=GREEN, width=3)
                draw.rectangle((0, 0, SIZE[1], 24), VERMILION if touched else "black")
                note = ", contact" * bool(touched) + f", {step.event.partition(':')[0]}" * bool(
                    step.event
                )
                draw.text((6, 3), f"{title}: move {step.step + 1}{note}", "white", font_size=16)
                frames.append(np.asarray(image))
            first += step.ticks
    return frames
