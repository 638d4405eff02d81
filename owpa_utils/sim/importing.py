"""Makes a kitchen of a `Room`: its names, its archive, its picture, and why it may be unusable."""

from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from PIL import Image, ImageDraw

from owpa_utils.files import sha256
from owpa_utils.sim import archive
from owpa_utils.sim.cameras import render
from owpa_utils.sim.import_mjcf import Room
from owpa_utils.sim.panda import HOME_JOINTS
from owpa_utils.sim.reaching import (
    FREE,
    HAND_HALF_WIDTH,
    VIA_CLEARANCE,
    WIDE_DISTANCE,
    archived_task,
    endpoint_pairs,
    follow,
    within_reach,
)
from owpa_utils.sim.robocasa_export import text
from owpa_utils.sim.scene import CAMERA_NAMES, MOST_NAMES, Box
from owpa_utils.sim.seeds import stream
from owpa_utils.sim.stepper import Simulator, subtree
from owpa_utils.sim.task import HAND, KITCHEN, OBSTACLE
from owpa_utils.sim.workspace import HOME

NEAR = 1.0  # m from the home hand: names further off are not kept
# For the middle of the obstacle's front. The hand starts and ends beside it, at that height.
USUAL = np.array([0.28, 0.0, 1.1])
PANEL = (336, 448)


@dataclass(frozen=True)
class Imported:
    """`problem` says why no archive was written, and is empty if one was."""

    picture: Path
    problem: str
    places: list[str]
    boxes: list[str]
    notes: list[str]


def import_scene(room: Room, seed: int, out: Path) -> Imported:
    """Write `out/<seed>.zip` and `.png`; or, if the room holds no task, `<seed>-refused.png`."""
    box, path = room.bounds(room.parts), out / f"{seed}.zip"
    places, boxes, notes = _names(room)
    meta = {
        "obstacle": _corners(box),
        "base_x_y_yaw": room.base[[0, 1, 3]].tolist(),
        "places": {name: place.round(4).tolist() for name, place in places.items()},
        "boxes": {name: _corners(each) for name, each in boxes.items()},
        "source": {"file": room.file.name, "sha256": sha256(room.file)},
        "obstacle_body": room.model.body(room.obstacle).name,
        "versions": {"mujoco": mujoco.__version__},
    }
    room.write(path, meta)
    sim, poses = Simulator(archive.load(path)), {"home": HOME_JOINTS}
    if not (problem := _inside(room, sim)):
        if task := archived_task(sim, seed):
            if not any(move.hit_obstacle for move in follow(sim, task.waypoints("direct"))):
                notes.append("the straight path misses the obstacle: another --seed may block it")
            sim.place(task.via)
            poses = {"start": task.start_joints, "via point": sim.joints, "goal": task.goal_joints}
        else:
            problem = _no_path(room, sim, seed)
    if problem:
        path.unlink()
    picture = out / f"{seed}{'-refused' * bool(problem)}.png"
    _draw(sim, poses).save(picture)
    lost = {"height field": room.model.nhfield, "flex": room.model.nflex, "skin": room.model.nskin}
    notes += [f"every {kind} is left out: neither drawn nor solid" for kind in lost if lost[kind]]
    return Imported(picture, problem, list(places), list(boxes), notes)


def _corners(box: Box) -> dict[str, list[float]]:
    return {"low": box.low.round(6).tolist(), "high": box.high.round(6).tolist()}


def _names(room: Room) -> tuple[dict[str, np.ndarray], dict[str, Box], list[str]]:
    """A site is a place. A body is a box, and a place just above it, where the hand can be."""
    model, found = room.model, list[tuple[str, np.ndarray, Box | None]]()
    for body in np.flatnonzero(room.kept)[1:]:
        if not (name := model.body(body).name):
            continue
        if not (geoms := room.geoms_of(body)).any():
            found.append((name, room.points(room.data.xpos[body], body), None))
            continue
        box = room.bounds(geoms)
        # A box that holds the robot, as of a whole room, could never be kept out of.
        if body == room.obstacle or _gap(box) > 0:
            found.append((name, np.r_[box.centre[:2], box.high[2] + VIA_CLEARANCE], box))
    for site in np.flatnonzero(room.kept[model.site_bodyid]):
        place = room.points(room.data.site_xpos[site], model.site_bodyid[site])
        found.append((model.site(site).name, place, None))

    def distance(item: tuple[str, np.ndarray, Box | None]) -> float:
        return _gap(item[2] or Box(item[1], item[1]))

    own, near = model.body(room.obstacle).name, [f for f in found if f[0] and distance(f) < NEAR]
    near.sort(key=lambda item: (item[0] != own or not item[2], distance(item)))
    places, boxes = {}, {}
    for name, place, shape in near[:MOST_NAMES]:
        # As a sentence would say it, and apart from the names that every kitchen has.
        said = " ".join("".join(c if c.isalnum() else " " for c in name).lower().split())[:50]
        if said == OBSTACLE and name == own and shape:
            places[said] = place
            continue
        spoken, number = said.strip() or "thing", 1
        while spoken in (HAND, KITCHEN, OBSTACLE, "target", *places):
            number += 1
            spoken = f"{said} {number}".strip()
        places[spoken] = place.clip(-5, 5)
        if shape:
            boxes[spoken] = Box(shape.low.clip(-5, 5), shape.high.clip(-5, 5))
    crowded = f"of {len(near)} names near the hand, only the nearest {MOST_NAMES} are kept"
    return places, boxes, [crowded] * (len(near) > MOST_NAMES)


def _gap(box: Box) -> float:
    return float(np.linalg.norm(HOME - HOME.clip(box.low, box.high)))


def _nearest(room: Room, sim: Simulator, robot: Any) -> tuple[float, str]:
    """The least distance from these geoms of the robot to the room, and what lies at it."""
    model, solid = sim.model, np.r_[sim.clearance.fixed, sim.kitchen_clearance.fixed]
    distances = [
        (mujoco.mj_geomDistance(model, sim.data, ours, theirs, 2 * FREE, None), name)
        for theirs in solid
        if (name := model.geom(theirs).name).startswith("scene_")
        for ours in robot
    ]
    distance, name = min(distances)
    return distance, room.label(int(name.removeprefix("scene_")))


def _solids(sim: Simulator, link: int) -> np.ndarray:
    """The solid geoms of this link of the arm, and of all beyond it."""
    beyond = subtree(sim.model, sim.model.body(f"robot0_link{link}").id)
    return np.flatnonzero(beyond[sim.model.geom_bodyid] & (sim.model.geom_contype > 0))


def _inside(room: Room, sim: Simulator) -> str:
    """Tests what no pose of the arm can move clear: the pedestal, the base and the shoulder."""
    # Beside a low table the pedestal must sink into the floor, so only its top 30 cm are tested.
    probe = Simulator(sim.scene)
    pedestal = probe.model.geom(0)
    probe.data.geom_xpos[0, 2] += pedestal.size[1] - 0.15
    pedestal.size[1] = 0.15
    distance, what = _nearest(room, probe, [0, *np.setdiff1d(_solids(sim, 0), _solids(sim, 3))])
    if distance >= -0.001:
        return ""
    return (
        f"the robot stands {-100 * distance:.1f} cm inside {what}: change --base, or leave "
        f"that out with --without, as you must a robot of the scene's own. {_advice(room, sim)}"
    )


def _no_path(room: Room, sim: Simulator, seed: int) -> str:
    box, name = sim.obstacle, room.model.body(room.obstacle).name
    drawn = list(endpoint_pairs(box, HAND_HALF_WIDTH + FREE, stream(seed, "task"), WIDE_DISTANCE))
    widest = WIDE_DISTANCE - 2 * (HAND_HALF_WIDTH + FREE)
    if not drawn:
        return (
            f"no path: {name!r} is {box.size[1]:.2f} m wide as the robot faces it, and the hand "
            f"can start and end beside one of under {widest:.2f} m"
        )
    blockers, free, limbs = Counter[str](), 0, _solids(sim, 3)
    for pair in islice(filter(within_reach, drawn), 20):
        ends = [_nearest(room, sim, limbs) for point in pair if sim.place(point)]
        blockers.update(what for distance, what in ends if distance <= FREE)
        free += len(ends) == 2 and min(ends)[0] > FREE
    if free:
        cause = "the arm fits on both sides, but the ways over and in front are blocked or too far"
    elif blockers:
        cause = (
            f"beside it, the arm comes within {100 * FREE} cm of {blockers.most_common(1)[0][0]}"
        )
    else:
        cause = "its sides are out of the hand's reach"
    return f"no path round {name!r}: {cause}. {_advice(room, sim)}"


def _advice(room: Room, sim: Simulator) -> str:
    box = sim.obstacle
    front = np.array([box.low[0], *box.centre[1:]])
    base = np.r_[room.base[:3] + room.turn @ (front - USUAL), room.base[3]]
    where = "The obstacle's front is centred {:.2f} m ahead, {:.2f} m left and {:.2f} m up".format(
        *front.round(2) + 0
    )
    if np.abs(front - USUAL).max() < 0.01:
        return f"{where}, as is usual: try another yaw, or --move it"
    return f"{where}; --base {text(base.round(3) + 0)} would put it at the usual {text(USUAL)}"


def _draw(sim: Simulator, poses: dict[str, np.ndarray]) -> Image.Image:
    """A column for each pose, and a row for each camera."""
    frames = render(
        sim.model, np.array([*poses.values()]), [*CAMERA_NAMES.values()], PANEL
    ).result()
    picture = Image.fromarray(np.hstack([np.vstack(views) for views in frames]))
    draw = ImageDraw.Draw(picture)
    for column, pose in enumerate(poses):
        for row, camera in enumerate(CAMERA_NAMES):
            corner = (column * PANEL[1] + 6, row * PANEL[0] + 4)
            style: dict[str, Any] = {"font_size": 16, "stroke_width": 2, "stroke_fill": "black"}
            draw.text(corner, f"{pose}, {camera} camera", "white", **style)
    return picture
