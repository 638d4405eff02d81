"""Builds the MuJoCo model of a generated kitchen around the arm."""

import colorsys
import itertools
from collections.abc import Sequence

import mujoco
import numpy as np

from owpa_utils.sim.layout import Layout
from owpa_utils.sim.obstacles import Form, Span, parts
from owpa_utils.sim.panda import panda_spec
from owpa_utils.sim.scene import OBSTACLE_BODY, VISUAL_GROUP, Box, Scene
from owpa_utils.sim.seeds import Group
from owpa_utils.sim.textures import SIZE, TEXTURES, texture

SLAB = 0.035  # thickness of the worktop
WORK_ZONE = 0.60  # |y| within which the counter holds only the obstacle, as upstream clears it
_FORMS = {
    "box": mujoco.mjtGeom.mjGEOM_BOX,
    "cylinder": mujoco.mjtGeom.mjGEOM_CYLINDER,
    "ellipsoid": mujoco.mjtGeom.mjGEOM_ELLIPSOID,
}
# A flat texture is projected along a geom's own z axis: these turn that axis to face x or y.
_FACING = {0: ([0.5, 0.5, 0.5, 0.5], [1, 2, 0]), 1: ([0.5**0.5, 0.5**0.5, 0, 0], [0, 2, 1])}


def furnish(layout: Layout, group: Group, rng: np.random.Generator) -> Scene:
    """`layout` fixes what the arm can meet; `rng` draws the rest of the room and its looks."""
    room = _Room(layout, group, rng)
    room.shell()
    room.units()
    room.appliances()
    room.cartons()
    room.overhead()
    room.light()
    return Scene(room.spec, room.machine())


class _Room:
    def __init__(self, layout: Layout, group: Group, rng: np.random.Generator) -> None:
        self.spec, self.layout, self.rng = panda_spec(), layout, rng
        self.left, self.right = rng.uniform(1.1, 1.8), -rng.uniform(1.3, 2.2)
        self.door_width = rng.uniform(0.38, 0.6)
        self.textures = TEXTURES[group]
        for name in ("floor", "wall", "splash", "worktop", "door"):
            self.textured(name, 1.0 if name in ("floor", "wall") else 0.6)
        self.paint("trim", self.colour(0.3) * rng.uniform(0.1, 0.35))
        self.paint("steel", np.full(3, rng.uniform(0.55, 0.85)), shine=0.8)
        self.paint("body", self.colour(1.0) * rng.uniform(0.25, 1), shine=0.5)
        self.paint("coffee", [0.2, 0.1, 0.05], shine=0.9)
        self.paint("china", self.colour(0.3) * 0.3 + 0.68)
        self.paint("screen", [0.2, rng.uniform(0.5, 0.9), rng.uniform(0.5, 1)])
        self.paint("leaf", [0.15, rng.uniform(0.35, 0.6), 0.15])
        for index in range(5):
            self.paint(f"thing{index}", self.colour(1.0))

    def colour(self, saturation: float) -> np.ndarray:
        hue, chroma, value = self.rng.random(3)
        return np.array(colorsys.hsv_to_rgb(hue, saturation * chroma**1.5, 1 - 0.75 * value**2))

    def paint(self, name: str, rgb: Sequence[float] | np.ndarray, shine: float = 0.2) -> None:
        self.spec.add_material(name=name, rgba=[*rgb, 1], specular=shine, shininess=0.6)

    def textured(self, name: str, metres: float) -> None:
        image = texture(str(self.rng.choice(self.textures)), self.colour(0.42), self.rng)
        kind = mujoco.mjtTexture.mjTEXTURE_2D
        added = self.spec.add_texture(name=name, type=kind, width=SIZE, height=SIZE, nchannel=3)
        added.data = image.tobytes()
        repeat = self.rng.uniform(1.4, 3.0) / metres
        material = self.spec.add_material(
            name=name, texuniform=True, texrepeat=[repeat, repeat], specular=0.1
        )
        material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name

    def add(
        self,
        material: str,
        x: Span,
        y: Span,
        z: Span,
        form: Form = "box",
        body: mujoco.MjsBody | None = None,
    ) -> None:
        """One solid that fills the given extents; a cylinder stands upright inside them."""
        extents = np.sort([x, y, z], axis=1)
        centre, half = extents.mean(axis=1), np.ptp(extents, axis=1) / 2
        # What the arm cannot reach needs no collision test.
        gap = np.maximum(np.abs(centre - [0.1, 0, 1.3]) - half, 0)
        solid = int(body is not None or np.linalg.norm(gap) < 0.75)
        quaternion, order = [1.0, 0, 0, 0], [0, 1, 2]
        if form == "box":
            quaternion, order = _FACING.get(int(half.argmin()), (quaternion, order))
        (body or self.spec.worldbody).add_geom(
            type=_FORMS[form],
            pos=centre,
            quat=quaternion,
            size=[half[:2].min(), half[2], 0] if form == "cylinder" else half[order],
            material=material,
            group=VISUAL_GROUP,
            contype=solid,
            conaffinity=solid,
        )

    def shell(self) -> None:
        wall, top = self.layout.wall, self.layout.counter_height
        self.add("floor", (-2.5, wall), (self.right, 3), (-0.05, 0))
        self.add("wall", (wall, wall + 0.05), (self.right, 3), (0, 2.8))
        self.add("wall", (-2.5, wall), (self.right - 0.05, self.right), (0, 2.8))
        splash = (top, top + self.rng.uniform(0.15, 0.6))
        self.add("splash", (wall - 0.01, wall), (self.right, self.left), splash)

    def doors(self, x: float, y: Span, z: Span, handle_z: float) -> None:
        """A row of doors with handles, on a carcass whose front is at `x`."""
        edges = np.linspace(*y, max(1, round((y[1] - y[0]) / self.door_width)) + 1)
        for a, b in itertools.pairwise(edges):
            self.add("door", (x - 0.015, x), (a + 0.006, b - 0.006), (z[0] + 0.006, z[1] - 0.006))
            middle = (a + b) / 2
            handle = (handle_z - 0.007, handle_z + 0.007)
            self.add("steel", (x - 0.03, x - 0.015), (middle - 0.07, middle + 0.07), handle)

    def units(self) -> None:
        front, wall, top = self.layout.counter_front, self.layout.wall, self.layout.counter_height
        run, under = (self.right, self.left), top - SLAB
        self.add("worktop", (front, wall), run, (under, top))
        self.add("trim", (front + 0.04, wall), run, (0, under))
        self.doors(front + 0.04, run, (under - 0.17, under), under - 0.08)
        self.doors(front + 0.04, run, (0.1, under - 0.17), under - 0.24)
        if self.rng.random() < 0.5:  # the counter turns the corner
            wing = (self.right, self.right + 0.62)
            self.add("worktop", (-1.2, front), wing, (under, top))
            self.add("door", (-1.2, front), (wing[1] - 0.05, wing[1] - 0.03), (0, under))
        fridge = (self.left, self.left + 0.8)
        self.add("steel", (front, wall), fridge, (0, 1.9))
        self.add("trim", (front - 0.005, front), fridge, (1.2, 1.215))

    def appliances(self) -> None:
        rng, top, wall = self.rng, self.layout.counter_height, self.layout.wall
        x = self.layout.counter_front + 0.08
        sides = rng.permutation([-1, 1])
        sink, stove = sides * rng.uniform(0.72, 0.9, 2)
        taken = []
        kind = rng.integers(3)  # a sink, a stove, or both
        if kind != 1:
            taken.append(sink)
            self.add("steel", (x, x + 0.42), (sink - 0.25, sink + 0.25), (top, top + 0.004))
            basin = (sink - 0.21, sink + 0.21)
            self.add("trim", (x + 0.03, x + 0.35), basin, (top, top + 0.005))
            tap = (sink - 0.013, sink + 0.013)
            self.add("steel", (x + 0.375, x + 0.401), tap, (top, top + 0.26), "cylinder")
            self.add("steel", (x + 0.2, x + 0.4), tap, (top + 0.24, top + 0.265))
        if kind != 0:
            taken.append(stove)
            self.add("trim", (x, x + 0.46), (stove - 0.26, stove + 0.26), (top, top + 0.006))
            for a, b in itertools.product((x + 0.04, x + 0.26), (stove - 0.21, stove + 0.05)):
                self.add("steel", (a, a + 0.16), (b, b + 0.16), (top, top + 0.01), "cylinder")
            oven = (stove - 0.28, stove + 0.28)
            self.add("steel", (x - 0.075, x), oven, (0.12, top - SLAB))
            self.add("trim", (x - 0.078, x), (stove - 0.22, stove + 0.22), (0.25, top - 0.22))
        for _ in range(rng.integers(8, 18)):
            y = rng.uniform(self.right + 0.1, self.left - 0.1)
            # In the work zone, things stand only against the wall, where the hand cannot reach.
            if abs(y) > WORK_ZONE and all(abs(y - used) > 0.32 for used in taken):
                self.thing(rng.uniform(x + 0.05, wall - 0.1), y, top)
            elif abs(y) > 0.25:
                self.thing(wall - 0.06, y, top)

    def thing(self, x: float, y: float, z: float) -> None:
        """A jar, bottle, carton or bowl of fruit, standing at this point."""
        material, kind = f"thing{self.rng.integers(5)}", self.rng.integers(4)
        r, h = self.rng.uniform(0.028, 0.048), self.rng.uniform(0.08, 0.22)

        def round_part(material: str, radius: float, span: Span, form: Form = "cylinder") -> None:
            self.add(material, (x - radius, x + radius), (y - radius, y + radius), span, form)

        if kind == 0:
            self.add(material, (x - r, x + r), (y - 1.5 * r, y + 1.5 * r), (z, z + h))
        elif kind == 1:
            round_part("china", r, (z, z + 0.04))
            round_part(material, 0.8 * r, (z + 0.02, z + 0.02 + 1.6 * r), "ellipsoid")
        else:
            round_part(material, r, (z, z + h))
            neck, length = (r, 0.015) if kind == 2 else (r / 3, 0.07)
            round_part("steel", neck, (z + h, z + h + length))

    def cartons(self) -> None:
        for carton in self.layout.cartons:
            x, y, z = zip(carton.low, carton.high, strict=True)
            colour, label = self.rng.choice(5, 2, replace=False)
            self.add(f"thing{colour}", x, y, z)
            face = (x[0] - 0.001, x[0] + 0.001)
            self.add("china", face, (y[0] + 0.02, y[1] - 0.02), (z[1] - 0.09, z[1] - 0.04))
            self.add(f"thing{label}", face, (y[0] + 0.04, y[1] - 0.04), (z[0] + 0.04, z[0] + 0.14))

    def overhead(self) -> None:
        layout, rng = self.layout, self.rng
        front, under = layout.overhead_front, layout.overhead_height
        # It stops short on the left, so that the side camera still sees the counter beneath.
        span = (-rng.uniform(0.5, 1.0), rng.uniform(0.3, 0.42))
        if layout.overhead == "shelf":
            self.add("door", (front, layout.wall), span, (under, under + 0.035))
            for _ in range(rng.integers(1, 5)):
                x, y = rng.uniform(front + 0.2, layout.wall - 0.06), rng.uniform(*span) * 0.85
                self.thing(x, y, under + 0.035)
        elif layout.overhead == "cabinet":
            self.wall_units(front + 0.03, span, under)
        if rng.random() < 0.7:  # ordinary wall units, too shallow to matter to the arm
            end = self.left if layout.overhead == "none" and rng.random() < 0.6 else span[0]
            self.wall_units(layout.wall - 0.3, (self.right, end), rng.uniform(1.62, 1.72))

    def wall_units(self, front: float, y: Span, under: float) -> None:
        self.add("door", (front, self.layout.wall), y, (under, under + 0.7))
        self.doors(front, y, (under, under + 0.7), under + 0.07)

    def light(self) -> None:
        rng, headlight = self.rng, self.spec.visual.headlight
        warmth = 1 + rng.uniform(-0.1, 0.1) * np.array([1, 0, -1])
        headlight.ambient = rng.uniform(0.2, 0.42) * warmth
        headlight.diffuse = rng.uniform(0.1, 0.3) * warmth
        headlight.specular = [0.05] * 3
        for sideways in rng.uniform(-1, 1, 2):
            self.spec.worldbody.add_light(
                type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL,
                dir=[rng.uniform(0, 1), sideways, -1],
                diffuse=rng.uniform(0.12, 0.4) * warmth,
                specular=[0.2] * 3,
                castshadow=False,
            )

    def machine(self) -> Box:
        layout, size = self.layout, self.layout.machine_size
        origin = np.array([*layout.machine_front, layout.counter_height])
        cos, sin = np.cos(layout.machine_yaw), np.sin(layout.machine_yaw)
        body = self.spec.worldbody.add_body(
            name=OBSTACLE_BODY,
            pos=origin,
            quat=[np.cos(layout.machine_yaw / 2), 0, 0, np.sin(layout.machine_yaw / 2)],
        )
        rotation, corners = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]), []
        for part in parts(layout.shape, self.rng):
            x, y, z = (np.array([part.x, part.y, part.z]) - [[0], [0.5], [0]]) * size[:, None]
            self.add(part.finish, x, y, z, part.form, body)
            corners += list(itertools.product(x, y, z))
        points = np.array(corners) @ rotation.T + origin
        return Box(points.min(axis=0), points.max(axis=0))
