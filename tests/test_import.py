import json
import shutil
import subprocess
import zipfile

import mujoco
import numpy as np
import pytest
from PIL import Image

from owpa_utils.cli import main
from owpa_utils.declared.geometry import scene_facts
from owpa_utils.errors import OwpaError
from owpa_utils.files import sha256
from owpa_utils.sim import archive, outside
from owpa_utils.sim.cameras import render
from owpa_utils.sim.import_mjcf import Room
from owpa_utils.sim.kitchens import load_kitchen
from owpa_utils.sim.reaching import follow
from owpa_utils.sim.scene import MOST_NAMES

# The robot stands at (2, 1, 0.5) and faces +y, so its x is the scene's y - 1, and its y is 2 - x.
FROZEN = "f6f1c85a7194b690ce9b1ec352b43c5c5856562970be1428cd86f77768938089"
BASE = [2, 1, 0.5, np.pi / 2]
OPTIONS = "--obstacle Tea_Urn --base 2 1 0.5 1.5707963 --without arm"
SCENE = """
<mujoco>
  <include file="parts/assets.xml"/>
  <default><geom group="2"/></default>
  <visual><headlight ambient=".3 .2 .1"/></visual>
  <worldbody>
    <light pos="2 1 3" dir="0.2 0.3 -1" diffuse=".7 .6 .5"/>
    <geom name="floor" type="plane" size="5 5 1" pos="0 0 0.6" material="checks"/>
    <body name="table" pos="2 1.6 1.4">
      <geom type="box" size="0.8 0.42 0.02" material="cube"/>
      <site name="drop_off" pos="0.2 -0.3 0.2"/>
      <site name="target" pos="-0.2 -0.3 0.2"/>
      <site name="far away" pos="30 0 0"/>
    </body>
    <body name="Tea_Urn" pos="2 1.42 1.42">
      <freejoint name="robot0_joint1"/>
      <geom type="cylinder" size="0.08 0.12" pos="0 0 0.12" contype="0" conaffinity="0"/>
      <body name="obstacle" pos="0 0 0.24">
        <geom type="sphere" size="0.03" contype="0" conaffinity="0" rgba="1 0 0 1"/>
      </body>
    </body>
    <body name="wedge" pos="2.55 1.7 1.45" euler="20 0 30">
      <geom type="mesh" mesh="wedge" material="picture"/>
      <geom type="box" size="0.05 0.05 0.05" group="3" rgba="0 1 0 1"/>
    </body>
    <body pos="2 1 1"><geom size="0.1"/><body name="arm"><joint/><geom size="0.2"/></body></body>
    EXTRA
  </worldbody>
  <actuator><motor joint="robot0_joint1"/></actuator>
</mujoco>"""
ASSETS = """
<mujoco>
  <compiler meshdir="parts" texturedir="parts"/>
  <asset>
    <mesh name="wedge" file="wedge.obj" scale="0.3 0.2 0.25"/>
    <texture type="skybox" builtin="gradient" rgb1="0 0 1" rgb2="1 1 0" width="16" height="16"/>
    <texture name="picture" type="2d" file="picture.png"/>
    <texture name="cube" type="cube" file="picture.png" gridsize="2 3" gridlayout="LFRBUD"/>
    <texture name="checks" type="2d" builtin="checker" rgb2="0 .4 0" width="16" height="16"/>
    <material name="picture" texture="picture"/>
    <material name="cube" texture="cube" emission="0.2"/>
    <material name="checks" texture="checks" texrepeat="3 2" texuniform="true"/>
  </asset>
</mujoco>"""
WEDGE = """v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nvt 0 0\nvt 1 0\nvt 0.2 0.7
f 1/1 3/2 2/3\nf 1/1 2/2 4/3\nf 1/1 4/2 3/3\nf 2/1 3/2 4/3\n"""


def write(folder, extra=""):
    (folder / "parts").mkdir(parents=True)
    (folder / "parts/assets.xml").write_text(ASSETS)
    (folder / "parts/wedge.obj").write_text(WEDGE)
    pixels = np.random.default_rng(0).integers(256, size=(8, 12, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(folder / "parts/picture.png")
    (folder / "room.xml").write_text(SCENE.replace("EXTRA", extra))
    return folder / "room.xml"


def bring(file, out, options=OPTIONS):
    return main(["import-scene", str(file), "--out", str(out), *options.split()])


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    """The source is gone before the archive is opened."""
    folder = tmp_path_factory.mktemp("import")
    assert bring(write(folder / "my scène"), folder, f"{OPTIONS} --seed 5") == 0
    shutil.rmtree(folder / "my scène")
    return load_kitchen(5, folder)


def test_the_obstacle_stands_where_the_base_puts_it(imported):
    np.testing.assert_allclose(imported.sim.obstacle.low, [0.34, -0.08, 0.92], atol=1e-5)
    np.testing.assert_allclose(imported.sim.obstacle.high, [0.50, 0.08, 1.19], atol=1e-5)
    assert Image.open(imported.archive.with_suffix(".png")).size == (3 * 448, 2 * 336)


def test_the_route_is_free_and_the_furniture_is_solid(imported):
    sim, task = imported.sim, imported.task
    imported.reset()
    assert not any(m.hit_obstacle or m.hit_kitchen for m in follow(sim, task.route[1:]))
    assert np.linalg.norm(sim.hand - task.goal) < 0.002
    assert sim.move(task.start - task.goal).hit_obstacle  # though its source only draws it
    sim.place([0.26, 0, 1.1])
    move = sim.move([0, 0, -0.3])
    assert move.hit_kitchen and not move.hit_obstacle


def test_bodies_and_sites_can_be_named(imported):
    scene = scene_facts(imported)
    assert set(scene.objects) == {"coffee machine", "tea urn", "obstacle", "table", "wedge"}
    assert set(scene.places) - set(scene.objects) == {"target", "target 2", "drop off"}
    expected = {"drop off": [0.3, -0.2, 1.1], "tea urn": [0.42, 0, 1.29]}
    for name, place in (expected | {"target": imported.task.goal}).items():
        np.testing.assert_allclose(scene.places[name].array, place, atol=1e-4)
    np.testing.assert_allclose(scene.objects["table"].low.array, [0.18, -0.8, 0.88], atol=1e-4)


def test_a_generated_kitchen_names_nothing_more(kitchen):
    scene = scene_facts(kitchen)
    assert (list(scene.places), list(scene.objects)) == (["target"], ["coffee machine"])


def test_the_arm_is_the_one_that_the_models_know(imported, kitchen):
    ends = []
    for sim in (imported.sim, kitchen.sim):
        sim.place([0.05, 0, 1.35])
        ends.append(sim.move([0, 0.1, 0.02]).joints)
    np.testing.assert_allclose(*ends, atol=1e-4)
    frames = []
    for each in (imported, kitchen):
        spec = each.scene.spec.copy()
        for geom in (*spec.worldbody.geoms, *spec.body("obstacle").geoms, *spec.lights):
            spec.delete(geom)
        for texture in spec.textures:
            if texture.type == mujoco.mjtTexture.mjTEXTURE_SKYBOX:
                spec.delete(texture)
        light = spec.visual.headlight
        light.ambient, light.diffuse, light.specular = [0.2] * 3, [0.6] * 3, [0.1] * 3
        names = list(each.task.cameras.values())
        frames.append(render(spec.compile(), ends[0][:1], names, (168, 224)).result().astype(int))
    assert frames[0].mean() > 5 and np.abs(frames[0] - frames[1]).mean() < 0.05


def test_the_copy_looks_like_its_source(tmp_path):
    """Meshes, every layout of texture, materials and lights, with our arm behind the camera."""
    room = Room(write(tmp_path), "Tea_Urn", [2, -9, 0.5, np.pi / 2])
    room.write(tmp_path / "0.zip", {"obstacle": {"low": [0, 0, 0], "high": [1, 1, 1]}})
    eye, axes = np.array([2.5, 0.9, 2.0]), np.array([[1, 0.2, 0], [-0.1, 0.5, 1]])
    copy, frames = archive.load(tmp_path / "0.zip").spec, []
    copy.worldbody.add_camera(name="c", pos=room.points(eye, 0), xyaxes=(axes @ room.turn).ravel())
    room.spec.worldbody.add_camera(name="c", pos=eye, xyaxes=axes.ravel())
    for model in (copy.compile(), room.spec.compile()):
        model.geom_group[model.geom_group == 2] = 1
        frames.append(render(model, model.qpos0[None], ["c"], (168, 224)).result().astype(int))
    assert frames[0].std() > 30 and np.abs(frames[0] - frames[1]).mean() < 0.1


@pytest.mark.parametrize("kind", ["sphere", "capsule", "cylinder", "ellipsoid", "box", "mesh"])
def test_bounds_touch_a_turned_and_moved_shape_on_every_side(tmp_path, kind):
    shape = 'mesh="wedge"' if kind == "mesh" else 'size="0.05 0.1 0.15"'
    body = f'<body name="it" euler="25 40 70"><geom name="it" type="{kind}" {shape}/></body>'
    room = Room(write(tmp_path, body), "it", [0, 0, 0, 0], move={"it": [1, 2, 3]})
    box = room.bounds(room.parts)
    for axis, normal in enumerate(np.eye(3)):
        for side, face in ((1, box.low), (-1, box.high)):
            spec = room.spec.copy()
            position = normal * (face[axis] - axis - 1 - 0.1 * side)
            spec.worldbody.add_geom(
                name="p", type=mujoco.mjtGeom.mjGEOM_PLANE, size=[1] * 3, pos=position
            ).alt.type = mujoco.mjtOrientation.mjORIENTATION_ZAXIS
            spec.geom("p").alt.zaxis = side * normal
            data = mujoco.MjData(model := spec.compile())
            mujoco.mj_kinematics(model, data)
            pair = model.geom("p").id, model.geom("it").id
            assert mujoco.mj_geomDistance(model, data, *pair, 1, None) == pytest.approx(0.1, 1e-3)


def slab(name, position, size):
    return f'<body name="{name}" pos="{position}"><geom type="box" size="{size}"/></body>'


@pytest.mark.parametrize(
    ("extra", "options", "cause"),
    [
        ("", "--obstacle Tea_Urn --base 2 1 0.5 1.5708", "cm inside the body 'arm'"),
        ("", OPTIONS.replace("2 1 ", "2 1.2 "), "inside the body 'table'"),
        (
            "",
            OPTIONS.replace("2 1 ", "2 0 "),
            "reach. The obstacle's front is centred 1.34 m ahead",
        ),
        ("", f"{OPTIONS} --move Tea_Urn 0.7 0 0", "--base 2.7 1.06 0.455 1.571 would put it"),
        ("", OPTIONS.replace("Tea_Urn", "table"), "'table' is 1.60 m wide"),
        (slab("screen", "2 1.42 1.8", ".01 .24 .4"), OPTIONS, "over and in front are blocked"),
        (slab("bin", "2.25 1.5 1.6", ".12 .3 .2"), OPTIONS, "within 2.5 cm of the body 'bin'"),
    ],
)
def test_an_unusable_placement_is_explained_and_pictured(tmp_path, capfd, extra, options, cause):
    (out := tmp_path / "out").mkdir()
    (out / "0.zip").write_text("an earlier kitchen")
    assert bring(write(tmp_path, extra), out, options) == 1
    assert cause in (said := capfd.readouterr().err) and said.count("\n") == 1
    assert sorted(path.name for path in out.iterdir()) == ["0-refused.png", "0.zip"]
    assert (out / "0.zip").read_text() == "an earlier kitchen"


@pytest.mark.parametrize(
    ("missing", "options", "cause"),
    [
        ("room.xml", OPTIONS, "there is no file"),
        ("parts/assets.xml", OPTIONS, "assets.xml"),
        ("parts/wedge.obj", OPTIONS, "wedge.obj"),
        ("parts/picture.png", OPTIONS, "picture.png"),
        ("", OPTIONS.replace("Tea_Urn", "tea_urn"), "the nearest names are Tea_Urn"),
        ("", f"{OPTIONS} sofa", "no body named 'sofa'"),
        ("", f"{OPTIONS} Tea_Urn", "'Tea_Urn' is left out"),
        ("", f"{OPTIONS} --groups 1", "no geom in the groups"),
        ("", OPTIONS.replace("1.5707963", "90"), "for 90°, give 1.5708"),
        ("", OPTIONS.replace("0.5", "0,5"), "--base takes numbers"),
        ("", f"{OPTIONS} --move wedge 0 nan 0", "--move takes numbers"),
        ("", f"{OPTIONS} --seed 1-3", "one --seed"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(tmp_path, capfd, missing, options, cause):
    file = write(tmp_path)
    if missing:
        (tmp_path / missing).unlink()
    assert bring(file, tmp_path / "out", options) == 1
    assert cause in (said := capfd.readouterr().err) and said.count("\n") == 1
    assert not (tmp_path / "out").exists()


def test_another_suffix_is_named(tmp_path):
    with pytest.raises(OwpaError, match=r"ends in \.xml"):
        Room(write(tmp_path).rename(tmp_path / "room.mjcf"), "Tea_Urn", BASE)


def test_what_is_left_out_is_said(tmp_path, capfd):
    sites = "".join(f'<site name="s{n}" pos="2 1.3 {1.8 + n / 999}"/>' for n in range(60))
    file = write(tmp_path, sites + '<geom type="hfield" hfield="hills" pos="9 9 0"/>')
    hills = '<asset><hfield name="hills" nrow="2" ncol="2" size="1 1 1 1"/></asset><worldbody>'
    file.write_text(file.read_text().replace("<worldbody>", hills), "utf-8-sig", newline="\r\n")
    assert bring(file, tmp_path) == 0
    said, scene = capfd.readouterr().err, archive.load(tmp_path / "0.zip")
    assert "height field is left out" in said and f"nearest {MOST_NAMES}" in said
    assert "straight path" not in said
    assert len(scene.places) == MOST_NAMES and list(scene.boxes) == ["tea urn"]


def test_a_straight_path_that_is_free_is_said(tmp_path, capfd):
    foot, pole = slab("foot", "0 0 0", ".05 .05 .01"), slab("pole", "0 .35 .17", ".01 .01 .18")
    file = write(tmp_path, f'<body name="lamp" pos="2 1.33 1.43">{foot}{pole}</body>')
    assert bring(file, tmp_path, OPTIONS.replace("Tea_Urn", "lamp") + " Tea_Urn") == 0
    kitchen = load_kitchen(0, tmp_path)
    assert not kitchen.sim.move(kitchen.task.goal - kitchen.task.start).hit_obstacle
    assert "straight path misses" in capfd.readouterr().err


@pytest.fixture
def listed(tmp_path, monkeypatch):
    """A set of one scene, whose wheel a stand-in for pip delivers."""
    monkeypatch.setenv("OWPA_HOME", str(tmp_path / "home"))
    write(tmp_path / "wheel/rooms")
    wheel, calls = shutil.make_archive(tmp_path / "made", "zip", tmp_path / "wheel"), []
    source = {"version": "1.0", "wheel": "rooms.whl", "sha256": sha256(tmp_path / "made.zip")}
    source |= {"folder": "rooms", "without": ["arm"], "credit": "its makers", "licence": "MIT"}
    scene = {"source": "rooms", "file": "room.xml", "obstacle": "Tea_Urn", "base": BASE}
    listed = {"sources": {"rooms": source}, "scenes": [scene | {"move": {"Tea_Urn": [0.02, 0, 0]}}]}
    (tmp_path / "outside.json").write_text(json.dumps(listed))
    monkeypatch.setattr(outside, "DATA", tmp_path)

    def pip(command, **_):
        calls.append(command[-1])
        if command[-1] == "rooms==1.0":
            (tmp_path / "home/sources").mkdir(parents=True)
            shutil.copy(wheel, tmp_path / "home/sources/rooms.whl")
        return subprocess.CompletedProcess(command, 0, "", "ERROR: no such version")

    monkeypatch.setattr(outside.subprocess, "run", pip)
    return listed, calls


def test_the_outside_set_is_fetched_once_checked_and_credited(listed, tmp_path, capfd):
    assert main(["outside-scenes", "--out", str(tmp_path / "out")]) == 0
    assert "its makers (MIT)" in capfd.readouterr().out
    assert archive.load(tmp_path / "out/0.zip").obstacle.centre[1] == pytest.approx(-0.02)
    with zipfile.ZipFile(tmp_path / "home/sources/rooms.whl", "a") as wheel:
        wheel.writestr("more", "")
    with pytest.raises(OwpaError, match="not the file that the set was frozen on"):
        next(outside.rooms(listed[0], None))
    assert listed[1] == ["rooms==1.0"]


def test_a_failed_download_or_an_unknown_scene_is_named(listed):
    listed[0]["sources"]["rooms"]["version"] = "2.0"
    with pytest.raises(OwpaError, match=r"cannot download rooms==2\.0 .*no such version"):
        next(outside.rooms(listed[0], None))
    with pytest.raises(OwpaError, match="seeds 0-0, not 1"):
        next(outside.rooms(listed[0], [1]))


def test_the_outside_set_is_frozen():
    """Published figures are of this list. A new list is a new test set."""
    assert sha256(outside.DATA / "outside.json") == FROZEN
