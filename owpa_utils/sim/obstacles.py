"""Obstacle shapes. Each group of seeds has coffee machines that no other group has.

A shape is a list of parts in a unit cube: x from the front (0, facing the robot) to the back,
y from right to left, z from the counter up. The kitchen stretches the cube to the machine's size.
"""

from typing import Literal, NamedTuple

import numpy as np

from owpa_utils.sim.seeds import Group

Span = tuple[float, float]
Form = Literal["box", "cylinder", "ellipsoid"]


class Part(NamedTuple):
    form: Form
    finish: Literal["body", "trim", "steel", "coffee", "china", "screen", "leaf"]
    x: Span
    y: Span
    z: Span


ALL = (0.0, 1.0)
MACHINES: dict[Group, tuple[str, ...]] = {
    "training": ("drip", "espresso", "pod", "urn", "bean", "twin", "modular", "modular"),
    "validation": ("column", "lever"),
    "unseen": ("hopper", "thermal", "bridge"),
}
OTHER_OBSTACLE = "plant"  # in no group: for testing the probe on another kind of thing


def parts(shape: str, rng: np.random.Generator) -> list[Part]:
    """The parts of one machine; `rng` varies its proportions."""
    back = rng.uniform(0.45, 0.62)  # where the rear tower begins
    head = rng.uniform(0.62, 0.76)  # where the brewing head begins
    tray = Part("box", "trim", ALL, ALL, (0, 0.08))
    tower = Part("box", "body", (back, 1), ALL, (0.08, head))
    top = Part("box", "body", (0.04, 1), ALL, (head, 1))
    panel = Part("box", "screen", (0.025, 0.05), (0.3, 0.7), (head + 0.06, head + 0.16))
    spout = Part("cylinder", "steel", (0.17, 0.35), (0.38, 0.62), (head - 0.14, head))
    cup = Part("cylinder", "china", (0.1, 0.42), (0.3, 0.7), (0.08, 0.3))

    def jug(y: Span, finish: Literal["coffee", "steel"] = "coffee") -> list[Part]:
        middle = sum(y) / 2
        return [
            Part("cylinder", finish, (0.08, back), y, (0.08, head - 0.2)),
            Part("cylinder", "trim", (0.14, back - 0.06), y, (head - 0.2, head - 0.12)),
            Part("box", "trim", (0, 0.12), (middle - 0.05, middle + 0.05), (0.18, head - 0.16)),
        ]

    match shape:
        case "drip":
            return [tray, tower, top, panel, *jug((0.1, 0.9))]
        case "espresso":
            handle = Part("box", "trim", (0, 0.2), (0.45, 0.55), (head - 0.12, head - 0.07))
            return [tray, tower, top._replace(finish="steel"), panel, spout, handle, cup]
        case "pod":
            nose = Part("box", "trim", (0.05, 0.5), (0.22, 0.78), (head, 0.97))
            body = Part("box", "body", (0.42, 1), ALL, (0.08, 0.84))
            dome = Part("ellipsoid", "body", (0.3, 1), ALL, (0.68, 1))
            return [tray, body, dome, nose, spout, cup]
        case "urn":
            drum = Part("cylinder", "steel", (0.1, 1), ALL, (0.2, 0.9))
            lid = Part("cylinder", "trim", (0.2, 0.9), (0.1, 0.9), (0.9, 1))
            tap = Part("box", "trim", (0, 0.25), (0.42, 0.58), (0.3, 0.42))
            return [Part("cylinder", "body", (0.1, 1), ALL, (0, 0.2)), drum, lid, tap]
        case "bean":
            body = Part("box", "body", (0.42, 1), ALL, (0.08, 1))
            face = Part("box", "steel", (0.04, 0.42), ALL, (head, 1))
            return [tray, body, face, panel, spout, cup]
        case "twin":
            return [tray, tower, top, panel, *jug((0.02, 0.48)), *jug((0.52, 0.98), "steel")]
        case "modular":
            return [tray, spout, cup, *_modules(rng, back, head)]
        case "column":
            post = Part("cylinder", "body", (back - 0.1, 1), (0.05, 0.95), (0.08, 1))
            basket = Part("cylinder", "steel", (0, back + 0.1), ALL, (head, 0.96))
            return [tray, post, basket, *jug((0.1, 0.9))]
        case "lever":
            boiler = Part("box", "steel", (0.4, 1), ALL, (0.08, 0.86))
            group = Part("box", "body", (0.1, 0.4), (0.2, 0.8), (head, 0.86))
            lever = Part("box", "trim", (0, 0.8), (0.38, 0.62), (0.86, 1))
            return [tray, boiler, group, lever, spout, cup]
        case "hopper":
            beans = Part("cylinder", "coffee", (0.4, 0.95), (0.12, 0.88), (0.88, 1))
            return [tray, tower, top._replace(z=(head - 0.04, 0.88)), beans, spout, cup]
        case "thermal":
            basket = Part("cylinder", "body", (0.02, back + 0.15), ALL, (head, 1))
            tank = Part("box", "body", (back, 1), (0.04, 0.96), (0.08, 0.94))
            return [tray, tank, basket, *jug((0.08, 0.92), "steel")]
        case "bridge":
            posts = [Part("box", "body", (0.2, 1), y, (0.08, head)) for y in ((0, 0.16), (0.84, 1))]
            lid = Part("box", "steel", (0.15, 0.9), (0.1, 0.9), (0.95, 1))
            return [tray, *posts, top._replace(z=(head, 0.95)), lid, panel, *jug((0.2, 0.8))]
        case "plant":
            pot = Part("cylinder", "china", (0.15, 0.85), (0.1, 0.9), (0, 0.45))
            crown = Part("ellipsoid", "leaf", ALL, ALL, (0.38, 0.85))
            return [pot, crown, Part("ellipsoid", "leaf", (0.2, 0.8), (0.2, 0.8), (0.6, 1))]
    raise ValueError(shape)


def _modules(rng: np.random.Generator, back: float, head: float) -> list[Part]:
    """A tower, a head and a cap of random forms, so that no one outline can be memorised."""
    forms: list[Form] = ["box", "box", "cylinder"]
    inset, shoulder = rng.uniform(0, 0.2), rng.uniform(0.84, 0.97)
    x, y = rng.uniform(0, 0.5), rng.uniform(0, 0.3)
    return [
        Part(forms[rng.integers(3)], "body", (back - 0.1, 1), ALL, (0.08, rng.uniform(head, 1))),
        Part(forms[rng.integers(3)], "body", (0, 0.8), (inset, 1 - inset), (head, shoulder)),
        Part(forms[rng.integers(3)], "steel", (x, x + 0.5), (y, 1 - y), (shoulder, 1)),
    ]
