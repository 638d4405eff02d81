"""Our own drawings of the paper's first two figures."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch

from owpa_utils.api.palette import BLUE, GREEN, GREY, ORANGE

Boxes = dict[str, tuple[float, float, str]]  # text: column, row, colour
HALF = (0.39, 0.27)


def _flow(boxes: Boxes, arrows: list[tuple[int, int]]) -> Figure:
    drawn, ax = plt.subplots(figsize=(7.5, 3.1))
    patches = []
    for text, (x, y, colour) in boxes.items():
        corner = (x - HALF[0], y - HALF[1])
        style: dict[str, Any] = {"fc": f"{colour}22", "ec": colour, "lw": 1.5}
        patches.append(
            ax.add_patch(
                FancyBboxPatch(corner, 2 * HALF[0], 2 * HALF[1], "round,pad=0.01", **style)
            )
        )
        ax.text(x, y, text, ha="center", va="center", fontsize=9)
    places = [place[:2] for place in boxes.values()]
    for start, end in arrows:
        arrow = {
            "arrowstyle": "-|>",
            "color": "black",
            "patchA": patches[start],
            "patchB": patches[end],
        }
        ax.annotate("", places[end], places[start], arrowprops=arrow)
    ax.set(xlim=(-0.45, 4.45), ylim=(2.35, -0.35))
    ax.axis("off")
    return drawn


def two_goals() -> Figure:
    boxes: Boxes = {
        "camera frames,\nencoded": (0, 0.5, GREY),
        "candidate\nactions": (0, 1.5, GREY),
        "predictor": (1, 1, ORANGE),
        "imagined\nfeatures": (2, 1, ORANGE),
        "goal image,\nencoded": (2, 0, BLUE),
        "distance between\nfeatures": (3, 0, BLUE),
        "probe reads hand\nand clearance": (2, 2, GREEN),
        "distance to goal;\nviolators last": (3, 2, GREEN),
        "keep the best\ncandidates": (4, 1, GREY),
    }
    return _flow(boxes, [(0, 2), (1, 2), (2, 3), (3, 5), (4, 5), (3, 6), (6, 7), (5, 8), (7, 8)])


def owpa() -> Figure:
    boxes: Boxes = {
        "instruction and\nfirst scene": (0, 0, GREY),
        "language model\nwrites facts": (1, 0, GREEN),
        "engine checks\nthe facts": (2, 0, GREEN),
        "cost, read by\nthe probe": (2, 1, GREEN),
        "encoder": (1, 2, ORANGE),
        "search through\nthe predictor": (2, 2, ORANGE),
        "robot executes\none action": (3, 2, GREY),
        "monitor: did the\nhand obey?": (3, 1, GREEN),
        "event: replan\nor stop": (4, 1, GREEN),
        "cameras": (0, 2, GREY),
    }
    return _flow(boxes, [(0, 1), (1, 2), (2, 3), (3, 5), (9, 4), (4, 5), (5, 6), (6, 7), (7, 8)])
