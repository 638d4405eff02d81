"""Write RoboCasa kitchens, set up for the obstacle task, as self-contained archives.

    PYTHONHASHSEED=0 python robocasa_export.py OUT_DIR SEED [SEED ...]

This runs in RoboCasa's own environment, whose MuJoCo pin conflicts with ours, so it imports
nothing from `owpa_utils`. The scene follows RoboJEPA's obstacle reach task. Lengths are in metres.
The base frame is on the floor under the robot, with x forward, y left and z up.
"""

import sys
from pathlib import Path

if __name__ == "__main__":
    # Python puts a script's folder first on the path, where its neighbours could shadow libraries.
    sys.path[:] = [p for p in sys.path if Path(p).resolve() != Path(__file__).resolve().parent]

import argparse
import hashlib
import json
import os
import random
import xml.etree.ElementTree as ET
import zipfile
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

FORMAT = 1
XML_MEMBER, META_MEMBER = "scene.xml", "meta.json"
WRITTEN, UNUSABLE, FATAL = "written: ", "unusable: ", "cannot export: "
# RoboCasa's MuJoCo draws a texture's bytes as they are. Later ones darken a PNG tagged as sRGB.
COLOUR_SPACE = "linear"

ARM_JOINTS = tuple(f"robot0_joint{i}" for i in range(1, 8))
HAND_SITE = "gripper0_right_grip_site"
CAMERAS = ("robot0_agentview_left", "robot0_eye_in_hand")
OPEN_FINGERS = {"gripper0_right_finger_joint1": 0.04, "gripper0_right_finger_joint2": -0.04}

# RoboCasa's base placement varies between processes, so RoboJEPA pins it for these seeds:
# x and y in the kitchen's frame, and yaw in quarter turns.
BASE_POSES = {
    0: (2.3259, -0.8500, 1),
    1: (3.4774, -1.7633, 3),
    2: (3.7818, -0.8458, 1),
    3: (1.9197, -2.9877, 0),
    4: (2.3967, -3.8716, 0),
    5: (0.8163, -2.0006, 2),
    6: (3.9914, -1.7536, 3),
    7: (3.1885, -2.6604, 3),
    8: (1.5787, -3.5580, 3),
    9: (4.5837, -2.5124, 3),
}
HALF_WIDTHS = (0.025, 0.40)  # The range of the obstacle's half-extent along y.
CLEAR_RADIUS = 1.0  # Around the home hand.
REACH = 1.3  # From the shoulder. The outstretched arm and hand span less than 1.2 m.
BUILT_IN = {
    *("Wall", "Floor", "Box", "BoxObject", "Counter", "Cabinet", "Window", "WallAccessory"),
    *("Stool", "Sink", "Stove", "Oven", "Hood", "Microwave", "Dishwasher", "Fridge"),
}


def pack(path: Path, root: ET.Element, read: Callable[[str, str], bytes], meta: dict) -> None:
    """Write an archive atomically. `read(tag, file)` gives the bytes of a file `root` names."""
    members = {}
    for element in root.iterfind("asset/*"):
        for key, file in list(element.attrib.items()):
            if key.startswith("file"):
                content = read(element.tag, file)
                # Fixtures reuse file names, and MuJoCo caches assets by name across models.
                name = hashlib.sha256(content).hexdigest()[:24] + Path(file).suffix.lower()
                members[name] = content
                element.set(key, name)
    for texture in root.iterfind("asset/texture"):
        texture.set("colorspace", COLOUR_SPACE)
    for compiler in root.iter("compiler"):
        for key in ("assetdir", "meshdir", "texturedir"):
            compiler.attrib.pop(key, None)
    members[XML_MEMBER] = ET.tostring(root)
    members[META_MEMBER] = json.dumps({"format": FORMAT, **meta}, indent=1).encode()
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with zipfile.ZipFile(partial, "w") as archive:
            for name, content in sorted(members.items()):
                # A bare ZipInfo has a fixed date, so equal kitchens give equal bytes.
                archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _build(seed: int) -> Any:
    """RoboCasa's environment for a seed, just after its reset."""
    import robosuite
    from robocasa.models.fixtures import counter

    # This module's one `set` removes repeats from a list of XML elements. They hash by address, so
    # appliances would land on a different part of the counter from run to run, whatever the seeds.
    counter.set = dict.fromkeys
    env = robosuite.make(
        "CloseStandMixerHead",
        robots="PandaOmron",
        controller_configs=robosuite.load_composite_controller_config(robot="PandaOmron"),
        layout_and_style_ids=[(seed % 10 + 1, seed % 10 + 1)],
        has_offscreen_renderer=False,
        use_camera_obs=False,
        seed=seed,
    )
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002 (RoboCasa also draws from the global generator.)
    env.rng = np.random.default_rng(seed)
    env.reset()
    return env


def _park(env: Any, base: tuple[float, float, float]) -> None:
    """Put the arm at home, and move the kitchen so that the world frame is the base frame."""
    import mujoco

    model, data = env.sim.model._model, env.sim.data._data
    for i in range(model.njnt):
        if model.joint(i).name.startswith("mobilebase0_"):
            data.joint(i).qpos = 0
    home = dict(zip(ARM_JOINTS, env.robots[0].init_qpos, strict=True))
    for name, value in (home | OPEN_FINGERS).items():
        data.joint(name).qpos = value
    pos, quat = _kitchen_pose(base)
    for i in np.flatnonzero(model.body_parentid == 0)[1:]:
        old_pos, old_quat = model.body_pos[i].copy(), model.body_quat[i].copy()
        mujoco.mju_mulPose(model.body_pos[i], model.body_quat[i], pos, quat, old_pos, old_quat)
    robot = model.body(env.robots[0].robot_model.root_body)
    robot.pos, robot.quat = (0, 0, 0), (1, 0, 0, 0)
    model.body_sameframe[:] = 0
    mujoco.mj_kinematics(model, data)


def _kitchen_pose(base: tuple[float, float, float]) -> tuple[np.ndarray, np.ndarray]:
    """The kitchen's origin in the base frame, as a position and a wxyz quaternion."""
    x, y, yaw = base
    cos, sin = np.cos(yaw), np.sin(yaw)
    pos = np.array([-cos * x - sin * y, sin * x - cos * y, 0])
    return pos, np.array([np.cos(yaw / 2), 0, 0, -np.sin(yaw / 2)])


def _arrange(env: Any) -> tuple[Any, dict[str, list[float]], list[Any]]:
    """Move a coffee machine in front of the hand. Gives it, its box and the fixtures to clear."""
    import mujoco

    model, data = env.sim.model._model, env.sim.data._data
    hand = data.site(HAND_SITE).xpos

    def kinds(fixture: Any) -> set[str]:
        return {kind.__name__ for kind in type(fixture).__mro__}

    def distance(fixture: Any) -> float:
        return float(np.linalg.norm(data.body(fixture.root_body).xpos - hand))

    def footprint(fixture: Any) -> np.ndarray:
        turn = data.body(fixture.root_body).xmat.reshape(3, 3)[:2, :2]
        return np.abs(turn) @ np.asarray(fixture.size[:2]) / 2

    loose = [f for f in env.fixtures.values() if not kinds(f) & BUILT_IN]
    low, high = HALF_WIDTHS
    machines = [f for f in loose if "CoffeeMachine" in kinds(f) and low <= footprint(f)[1] <= high]
    if not machines:
        raise ValueError(f"the kitchen has no coffee machine {2 * low} to {2 * high} m wide")
    machine = min(machines, key=distance)
    cleared = [f for f in loose if f is not machine and distance(f) <= CLEAR_RADIUS]
    half_x, half_y = footprint(machine)
    heights = [point[2] for point in machine.get_bbox_points()]
    box = {
        "low": [hand[0], -half_y, min(heights)],
        "high": [hand[0] + 2 * half_x, half_y, max(heights)],
    }
    model.body(machine.root_body).pos[:2] = hand[0] + half_x, 0
    mujoco.mj_kinematics(model, data)
    return machine, box, cleared


def text(values: Iterable[float]) -> str:
    return " ".join(f"{value:.12g}" for value in values)


def _remove(root: ET.Element, unwanted: Callable[[ET.Element], bool]) -> None:
    for parent in list(root.iter()):
        parent[:] = [child for child in parent if not unwanted(child)]


def _freeze(root: ET.Element, model: Any, data: Any) -> None:
    """Write the live poses into the XML, and leave only the arm's joints."""
    import mujoco

    # The compiler numbers bodies in document order, and some of them have no name.
    for i, body in zip(range(1, model.nbody), root.iterfind("worldbody//body"), strict=True):
        joints = [child for child in body if child.tag in ("joint", "freejoint")]
        parent = model.body_parentid[i]
        if any(joint.get("name") in ARM_JOINTS for joint in joints) or (parent and not joints):
            continue
        back_pos, back_quat, pos, quat = np.zeros(3), np.zeros(4), np.zeros(3), np.zeros(4)
        mujoco.mju_negPose(back_pos, back_quat, data.xpos[parent], data.xquat[parent])
        mujoco.mju_mulPose(pos, quat, back_pos, back_quat, data.xpos[i], data.xquat[i])
        for key in ("euler", "axisangle", "xyaxes", "zaxis"):
            body.attrib.pop(key, None)
        body.attrib.update(pos=text(pos), quat=text(quat))
        body[:] = [child for child in body if child not in joints]
    dropped = ("actuator", "sensor", "tendon", "equality", "keyframe", "size", "statistic")
    _remove(root, lambda element: element.tag in dropped)
    # The cameras' clipping planes are multiples of the extent, which pruning would change.
    ET.SubElement(root, "statistic", extent=text([model.stat.extent]))
    # MuJoCo skips contacts between a link and its parent, but not once the parent is static.
    contact = ET.SubElement(root, "contact")
    ET.SubElement(contact, "exclude", body1="robot0_link0", body2="robot0_link1")


def _prune_geoms(root: ET.Element, model: Any, data: Any) -> None:
    """Gather what is drawn in group 1, and drop static geoms that are neither drawn nor touched."""
    shoulder = data.joint(ARM_JOINTS[1]).xanchor
    arm = set(root.iterfind("worldbody//body[@name='robot0_link1']//geom"))
    for index, body in enumerate(root.iterfind("worldbody//body"), start=1):
        for i, geom in enumerate(body.findall("geom"), start=model.body_geomadr[index]):
            # robosuite draws groups 1 and 2.
            drawn = model.geom_group[i] in (1, 2) and model.geom_rgba[i, 3] > 0
            if model.geom_group[i] in (1, 2):
                geom.set("group", "1" if drawn else "3")
            if geom in arm:
                continue
            local = (shoulder - data.geom_xpos[i]) @ data.geom_xmat[i].reshape(3, 3)
            gap = np.abs(local - model.geom_aabb[i, :3]) - model.geom_aabb[i, 3:]
            collides = model.geom_contype[i] or model.geom_conaffinity[i]
            if collides and np.linalg.norm(gap.clip(min=0)) <= REACH:
                continue
            if drawn:
                geom.attrib.update(contype="0", conaffinity="0")
            else:
                body.remove(geom)


def _prune_unused(root: ET.Element) -> None:
    """Drop markers, spare cameras, empty bodies, and whatever refers to or serves only those."""
    kept = (HAND_SITE, *CAMERAS)
    _remove(root, lambda e: e.tag in ("site", "camera") and e.get("name") not in kept)
    for site in root.iter("site"):
        site.set("rgba", "0 0 0 0")
    _remove(root, lambda e: e.tag == "body" and all(part.tag == "body" for part in e.iter()))
    present = {e.get("name") for e in root.iter() if e.tag in ("body", "geom")}
    for contact in root.iterfind("contact"):
        ends = ("body1", "body2", "geom1", "geom2")
        contact[:] = [e for e in contact if all(e.get(k) in present for k in ends if e.get(k))]
    # Materials go before textures, since they are what refers to textures.
    for tag in ("mesh", "material", "texture"):
        used = {element.get(tag) for element in root.iter()} - {None}
        for asset in root.iterfind("asset"):
            asset[:] = [
                e
                for e in asset
                if e.tag != tag or e.get("name") in used or e.get("type") == "skybox"
            ]


def export_seed(seed: int, path: Path) -> None:
    """Build one kitchen and write it to `path`."""
    env = _build(seed)
    try:
        model, data = env.sim.model._model, env.sim.data._data
        if seed in BASE_POSES:
            x, y, turns = BASE_POSES[seed]
            base = (x, y, turns * np.pi / 2)
        else:
            x, y, _ = env.init_robot_base_pos
            base = (float(x), float(y), float(env.init_robot_base_ori[2]))
        _park(env, base)
        machine, box, cleared = _arrange(env)

        # The side camera exists only in the edited XML.
        root = ET.fromstring(env.edit_model_xml(env.model.get_xml()))
        _freeze(root, model, data)
        _prune_geoms(root, model, data)
        gone = {fixture.root_body for fixture in cleared}
        _remove(root, lambda element: element.tag == "body" and element.get("name") in gone)
        for element in root.iter():
            for key in ("name", "body1", "body2"):
                if element.get(key) == machine.root_body:
                    element.set(key, "obstacle")
        _prune_unused(root)
        for world in root.iterfind("worldbody"):
            # The lights hang from the world itself, so they have not moved with the bodies.
            pos, quat = _kitchen_pose(base)
            frame = ET.Element("frame", pos=text(pos), quat=text(quat))
            frame.extend([child for child in world if child.tag != "body"])
            world[:] = [frame, *world.findall("body")]

        libraries = ("robocasa", "robosuite", "mujoco", "numpy")
        meta = {
            "obstacle": box,
            "seed": seed,
            "layout": int(env.layout_id),
            "style": int(env.style_id),
            "base_x_y_yaw": base,
            "obstacle_fixture": machine.name,
            "cleared_fixtures": sorted(fixture.name for fixture in cleared),
            "python_hash_seed": os.environ.get("PYTHONHASHSEED"),
            "versions": {name: sys.modules[name].__version__ for name in libraries},
        }
        pack(path, root, lambda _, file: Path(file).read_bytes(), meta)
    finally:
        env.close()


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split()) or type(error).__name__


def main() -> int:
    """Exit with 0 if every seed was written, 1 if some were unusable, 2 if none can be."""
    parser = argparse.ArgumentParser(description="Export RoboCasa kitchens for the obstacle task.")
    parser.add_argument("out", type=Path, metavar="OUT_DIR")
    parser.add_argument("seeds", type=int, nargs="+", metavar="SEED")
    args = parser.parse_args()
    try:
        import robocasa
    except Exception as error:  # RoboCasa checks its pins with bare assertions.
        print(
            f"{FATAL}{sys.executable} cannot import RoboCasa ({one_line(error)}); "
            "use the interpreter of an environment with RoboCasa 1.0.1 installed"
        )
        return 2
    download = "download them with `python -m robocasa.scripts.download_kitchen_assets`"
    assets = Path(robocasa.models.assets_root)
    for folder in ("textures", "fixtures/coffee_machines", "objects/lightwheel"):
        if not any((assets / folder).glob("*")):
            print(f"{FATAL}RoboCasa lacks its assets (nothing in {assets / folder}); {download}")
            return 2

    status = 0
    for seed in args.seeds:
        path = args.out / f"{seed}.zip"
        try:
            args.out.mkdir(parents=True, exist_ok=True)
            export_seed(seed, path)
        except Exception as error:  # RoboCasa has no one error type for a kitchen it cannot build.
            reason = one_line(error)
            if isinstance(error, FileNotFoundError) or "Error opening file" in reason:
                print(f"{FATAL}RoboCasa lacks some of its assets ({reason}); {download}")
                return 2
            if "load_model_on_init" in reason:
                print(f"{FATAL}this robosuite is too old for RoboCasa; install it from its git")
                return 2
            print(f"{UNUSABLE}seed {seed}: {reason}", flush=True)
            status = 1
        else:
            print(f"{WRITTEN}seed {seed}: {path}", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
