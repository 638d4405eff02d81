"""Figures that several chapters draw, or whose drawing would only distract."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from owpa_utils.api.palette import COLOURS
from owpa_utils.api.pictures import from_jpeg
lazy from owpa_utils.declared.engine import LAST


def gallery(pictures: Sequence[bytes | np.ndarray], titles: Sequence[str], columns: int) -> Figure:
    """JPEGs or arrays, in rows of `columns`."""
    columns = min(columns, len(pictures))
    rows, width = -(-len(pictures) // columns), min(7.5, 3.2 * columns)
    drawn, axes = plt.subplots(
        rows, columns, figsize=(width, rows * (0.75 * width / columns + 0.28)), squeeze=False
    )
    for ax in axes.flat:
        ax.axis("off")
    for ax, picture, title in zip(axes.flat, pictures, titles, strict=False):
        ax.imshow(from_jpeg(picture) if isinstance(picture, bytes) else picture)
        ax.set_title(title, fontsize=9)
    return drawn


def both_cameras(rows: pd.DataFrame, titles: Sequence[str]) -> Figure:
    """The side views of `rows` above their wrist views."""
    labels = [f"{camera}, {title}" for camera in ("side", "wrist") for title in titles]
    return gallery([*rows["side"], *rows["wrist"]], labels, len(rows))


def distances(ax: Axes, rows: pd.DataFrame, target: str = "goal") -> None:
    """The image distance to the "goal" or "subgoal" along one path, by camera and for both."""
    for camera, column in (
        ("wrist", f"{target}_wrist"),
        ("both", target),
        ("side", f"{target}_side"),
    ):
        label = "both cameras" if camera == "both" else camera
        ax.plot(rows["step"], rows[column], "o-", ms=3, color=COLOURS[camera], label=label)
    for index, step in enumerate(rows["step"][rows["contact"]]):
        label = "_" if index else "contact"
        ax.axvspan(step - 0.5, step + 0.5, color=COLOURS["contact"], alpha=0.12, lw=0, label=label)
    ax.set(xlabel="move along the path", ylabel="image distance (no unit)", ylim=(0, None))
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]


def estimates(
    ours: pd.DataFrame,
    label: str,
    colours: Sequence[str],
    paper: Mapping[str, Mapping[str, float]] | None = None,
    chance: float | None = None,
) -> Figure:
    """A bar for each row (`mean`, `low`, `high`), with the paper's value as a diamond."""
    drawn, ax = plt.subplots(figsize=(7.5, 1.0 + 0.36 * len(ours)))
    ax.barh(list(ours.index), ours["mean"], 0.6, color=[COLOURS[name] for name in colours])
    ax.hlines(range(len(ours)), ours["low"], ours["high"], color="black", label="95% interval")
    marks = [
        (paper[name]["mean"], row) for row, name in enumerate(ours.index) if paper and name in paper
    ]
    if marks:
        x, y = zip(*marks, strict=True)
        ax.scatter(
            x, y, marker="D", color=COLOURS["paper"], edgecolor="black", zorder=3, label="the paper"
        )
    if chance is not None:
        ax.axvline(chance, color=COLOURS["control"], ls=":", label="chance")
    ax.invert_yaxis()
    ax.set_xlabel(label)
    drawn.legend(loc="outside upper right", ncols=3, frameon=False)
    return drawn


def looks(units: Sequence[Mapping[str, Any]], titles: Sequence[str]) -> Figure:
    """Frames with the probe's attention laid over them, and the true and read hand marked."""
    drawn = both_cameras(pd.concat([unit["rows"] for unit in units]), titles)
    for camera, row in enumerate(np.reshape(np.array(drawn.axes), (2, -1))):
        for ax, unit in zip(row, units, strict=True):
            extent, heat = ax.images[0].get_extent(), unit["heat"][camera]
            ax.imshow(heat, extent=extent, cmap="inferno", alpha=0.75 * np.sqrt(heat / heat.max()))
            if camera == 0:
                true, read = (unit["hands"] + 1) / 2 * [extent[1], extent[2]]
                ax.plot(*true, "o", mfc="none", mec="white", ms=9, mew=1.5)
                ax.plot(*read, "x", color=COLOURS["declared"], ms=7, mew=2)
    return drawn


def obstacle(ax: Axes, low: np.ndarray, high: np.ndarray, up: int = 2) -> None:
    """The obstacle's box, with the robot's left on the left, and z (`up` = 2) or x (0) upward."""
    ax.fill_between([low[1], high[1]], low[up], high[up], color=COLOURS["control"], alpha=0.4, lw=0)
    label, title = {
        2: ("z, height (m)", "seen from the robot"),
        0: ("x, ahead (m)", "seen from above"),
    }[up]
    ax.set(
        xlabel="y, left of the robot (m)",
        ylabel=label,
        title=title,
        aspect="equal",
        xlim=(0.45, -0.45),
    )
    ax.margins(y=0.15)


def landscapes(rows: pd.DataFrame) -> Figure:
    """The cost of one move by three measures, with each one's choice and the true best marked."""
    drawn, axes = plt.subplots(1, 3, figsize=(7.5, 3.3), sharey=True)
    rows = rows.assign(true=rows["distance"] + LAST * rows["collided"])
    best = rows.loc[rows["true"].idxmin()]
    panels = {
        "image": "image distance",
        "declared": "declared, read (m)",
        "true": "declared, true (m)",
    }
    for ax, (name, title) in zip(axes, panels.items(), strict=True):
        grid = rows.pivot(index="up", columns="toward", values=name)
        colours = plt.get_cmap("cividis").with_extremes(bad=COLOURS["contact"])
        mesh = ax.pcolormesh(grid.columns, grid.index, grid.where(grid < LAST), cmap=colours)
        drawn.colorbar(mesh, ax=ax, location="top", label=title, shrink=0.9)
        chosen = rows.loc[rows[name].idxmin()]
        ax.plot(best["toward"], best["up"], "*", color="white", mec="black", ms=14, clip_on=False)
        ax.plot(
            chosen["toward"],
            chosen["up"],
            "o",
            mfc="none",
            mec=COLOURS["side"],
            mew=2,
            ms=13,
            clip_on=False,
        )
        ax.set(xlabel="move toward the goal (m)", aspect="equal")
    axes[0].set_ylabel("move up (m)")
    return drawn
