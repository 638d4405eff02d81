"""A path explorer that works on the static site, and sliders that need a running kernel."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from IPython.display import HTML
lazy import ipywidgets as widgets

from owpa_utils.api.pictures import to_jpeg
from owpa_utils.chapter.kernel import put
from owpa_utils.chapter.show import data_address
from owpa_utils.latent.world import encode
from owpa_utils.planning.costs import image_distance
from owpa_utils.sim.kitchens import Kitchen
from owpa_utils.sim.workspace import HOME, REACH


def explorer(distances: pd.DataFrame, pictures: pd.DataFrame) -> None:
    rows = pictures.merge(distances[["seed", "path", "step", "goal", "hand_to_goal", "contact"]])
    for camera in ("side", "wrist"):
        rows[camera] = [data_address(jpeg, "image/jpeg") for jpeg in rows[camera]]
    template = Path(__file__).with_name("explorer.html").read_text(encoding="utf-8")
    put(HTML(template.replace("ROWS", rows.to_json(orient="records", double_precision=4))))


def hand_sliders(kitchen: Kitchen, encoder: Any) -> None:
    """Three sliders that place the hand, with both cameras and both costs shown live."""
    goal = encode(kitchen, encoder, kitchen.task.goal_joints)
    sliders = [
        widgets.FloatSlider(
            value, min=middle - REACH, max=middle + REACH, step=0.005, description=f"{axis} (m)"
        )
        for axis, value, middle in zip("xyz", kitchen.task.start, HOME, strict=True)
    ]
    picture, costs = widgets.Image(format="jpeg"), widgets.Label()

    def update(_: Any = None) -> None:
        sim = kitchen.sim
        if not sim.place(np.array([slider.value for slider in sliders])):
            costs.value = "The arm cannot reach there."
            return
        picture.value = to_jpeg(np.hstack(list(kitchen.frames())))
        distance = image_distance(encode(kitchen, encoder), goal).mean()
        costs.value = (
            f"image distance {distance:.3f}; "
            f"hand to goal {np.linalg.norm(sim.hand - kitchen.task.goal):.3f} m; "
            f"clearance {sim.clearance():.3f} m"
        )

    for slider in sliders:
        slider.observe(update, "value")
    update()
    put(widgets.VBox([*sliders, picture, costs]))
