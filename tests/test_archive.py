import io
import json
import struct
import sys
import xml.etree.ElementTree as ET
import zipfile
from pathlib import Path

import mujoco
import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from owpa_utils.errors import OwpaError
from owpa_utils.sim import archive, robocasa_export
from owpa_utils.sim.exporter import export
from owpa_utils.sim.scene import CAMERA_NAMES, HAND_SITE, JOINTS, Box, Scene

TETRAHEDRON = b"v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


def write(scene, path):
    """Write any scene as an archive. MuJoCo rounds its numbers to six significant digits."""
    spec = scene.spec
    root = ET.fromstring(spec.to_xml())
    # `to_xml` omits this setting, without which visual geoms would add to the links' masses.
    low, high = spec.compiler.inertiagrouprange
    root.insert(0, ET.Element("compiler", inertiagrouprange=f"{low} {high}"))

    def read(tag, file):
        if file in spec.assets:
            return spec.assets[file]
        folder = spec.meshdir if tag == "mesh" else spec.texturedir
        return Path(spec.modelfiledir, folder, file).read_bytes()

    box = {"low": scene.obstacle.low.tolist(), "high": scene.obstacle.high.tolist()}
    robocasa_export.pack(path, root, read, {"obstacle": box})


def small_scene():
    links = "".join(
        f'<body pos="0 0 0.1"><joint name="{name}"/><geom size="0.02"/>'
        '<geom size="0.04" group="1" contype="0" conaffinity="0"/>'
        for name in JOINTS
    )
    cameras = "".join(f'<camera name="{name}"/>' for name in CAMERA_NAMES.values())
    spec = mujoco.MjSpec.from_string(f"""
        <mujoco>
          <compiler inertiagrouprange="0 0"/>
          <asset>
            <mesh name="shape" file="shape.obj"/>
            <texture name="paint" type="2d" file="paint.png"/>
          </asset>
          <worldbody>
            {cameras}<body name="robot0_link0">
              {links}<site name="{HAND_SITE}"/>{"</body>" * len(JOINTS)}
            </body>
            <body name="obstacle" pos="0.4 0 1"><geom type="mesh" mesh="shape"/></body>
          </worldbody>
        </mujoco>""")
    png, tags = io.BytesIO(), PngImagePlugin.PngInfo()
    tags.add(b"sRGB", b"\0")
    Image.new("RGB", (4, 4), (200, 30, 10)).save(png, "PNG", pnginfo=tags)
    spec.assets = {"shape.obj": TETRAHEDRON, "paint.png": png.getvalue()}
    return Scene(spec, Box(np.array([0.3, -0.1, 0.9]), np.array([0.5, 0.1, 1.2])))


@pytest.fixture
def kitchen(tmp_path):
    path = tmp_path / "0.zip"
    write(small_scene(), path)
    return path


def read(path):
    with zipfile.ZipFile(path) as source:
        return {name: source.read(name) for name in source.namelist()}


def change(path, changes, method=zipfile.ZIP_DEFLATED):
    """Add or replace members, and delete those given as None."""
    members = read(path) | changes
    with zipfile.ZipFile(path, "w", method) as target:
        for name, content in members.items():
            if content is not None:
                target.writestr(name, content)


def refusal(function, *args):
    with pytest.raises(OwpaError) as caught:
        function(*args)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_a_scene_survives_the_round_trip(kitchen):
    before, after = small_scene(), archive.load(kitchen)
    old, new = before.spec.compile(), after.spec.copy().compile()
    for field in ("body_pos", "body_mass", "geom_group", "geom_contype", "mesh_vert", "tex_data"):
        np.testing.assert_allclose(getattr(new, field), getattr(old, field), atol=1e-6)
    np.testing.assert_array_equal(after.obstacle.low, before.obstacle.low)
    np.testing.assert_array_equal(after.obstacle.high, before.obstacle.high)


@pytest.mark.parametrize("earlier", [b"", b' colorspace="sRGB"'])
def test_textures_are_linear_in_new_and_earlier_exports(kitchen, earlier):
    assert small_scene().spec.compile().tex_colorspace[0] == mujoco.mjtColorSpace.mjCOLORSPACE_SRGB
    xml = read(kitchen)["scene.xml"]
    assert b' colorspace="linear"' in xml
    change(kitchen, {"scene.xml": xml.replace(b' colorspace="linear"', earlier)})
    model = archive.load(kitchen).spec.compile()
    assert model.tex_colorspace[0] == mujoco.mjtColorSpace.mjCOLORSPACE_LINEAR


@pytest.mark.parametrize(
    ("turns", "z", "w"),
    [(0, 0, 1), (1, 0.7071, 0.7071), (2, 1, 0), (3, -0.7071, 0.7071), (-2, 1, 0)],
)
def test_the_base_has_the_quaternion_that_robosuite_gives_it(kitchen, turns, z, w):
    pose = json.loads(read(kitchen)["meta.json"]) | {"base_x_y_yaw": [1, 2, turns * np.pi / 2]}
    change(kitchen, {"meta.json": json.dumps(pose)})
    assert archive.load(kitchen).base == pytest.approx((1, 2, 0, 0, 0, z, w), abs=1e-4)


def test_equal_scenes_give_equal_bytes(kitchen):
    again = kitchen.with_name("1.zip")
    write(small_scene(), again)
    assert again.read_bytes() == kitchen.read_bytes()


def test_a_failed_write_keeps_the_earlier_archive(kitchen, monkeypatch):
    def fail(*args):
        raise OSError("disk full")

    earlier = kitchen.read_bytes()
    monkeypatch.setattr(zipfile.ZipFile, "writestr", fail)
    with pytest.raises(OSError, match="disk full"):
        write(small_scene(), kitchen)
    assert list(kitchen.parent.iterdir()) == [kitchen]
    assert kitchen.read_bytes() == earlier


def test_the_standalone_script_uses_the_scenes_names():
    assert robocasa_export.ARM_JOINTS == JOINTS
    assert robocasa_export.HAND_SITE == HAND_SITE
    assert set(robocasa_export.CAMERAS) == set(CAMERA_NAMES.values())


def test_a_missing_or_truncated_file_is_refused(kitchen):
    assert "No such file" in refusal(archive.load, kitchen.with_name("absent.zip"))
    kitchen.write_bytes(kitchen.read_bytes()[:-40])
    assert "not a zip file" in refusal(archive.load, kitchen)


def test_a_flipped_byte_is_refused_or_harmless(kitchen):
    intact, expected = kitchen.read_bytes(), archive.load(kitchen).spec.to_xml()
    for i in range(0, len(intact), 3):
        kitchen.write_bytes(intact[:i] + bytes([intact[i] ^ 0xFF]) + intact[i + 1 :])
        try:
            assert archive.load(kitchen).spec.to_xml() == expected
        except OwpaError as error:
            assert "\n" not in str(error)


def meta(low, high, **more):
    return json.dumps({"format": 1, "obstacle": {"low": low, "high": high}, **more})


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("meta.json", None, "no meta.json"),
        ("scene.xml", None, "no scene.xml"),
        ("scene.xml", "<mujoco>", "no element found"),
        ("meta.json", "{", "Expecting"),
        ("meta.json", "[]", "format None"),
        ("meta.json", '{"format": 2}', "format 2"),
        ("meta.json", '{"format": 1}', "box is missing"),
        ("meta.json", meta([0, 0], [1, 1]), "finite box"),
        ("meta.json", meta([0] * 3, [1] * 3, base_x_y_yaw=[0, 0, np.inf]), "pose is not finite"),
        ("meta.json", meta([0, 0, 2], [1, 1, 1]), "finite box"),
        ("meta.json", meta([0, 0, 0], [1, 1, float("nan")]), "finite box"),
        ("meta.json", meta([0] * 3, [1] * 3, places={"a": [0, 0]}), "places or boxes"),
        ("meta.json", meta([0] * 3, [1] * 3, places={"a": [0, 0, np.nan]}), "places or boxes"),
        ("meta.json", meta([0] * 3, [1] * 3, boxes=["a"]), "places or boxes"),
        ("meta.json", meta([0] * 3, [1] * 3, places={"target": [0] * 3}), "as the task does"),
        ("../up.png", "", "not allowed"),
        ("/root.png", "", "not allowed"),
        ("..\\up.png", "", "not allowed"),
        ("state.pkl", "", "not allowed"),
    ],
)
def test_a_bad_member_is_refused(kitchen, name, content, cause):
    change(kitchen, {name: content})
    assert cause in refusal(archive.load, kitchen)


@pytest.mark.parametrize(
    ("addition", "cause"),
    [
        ('<asset><mesh file="OUTSIDE/a.obj"/></asset>', "refers outside"),
        ('<asset><mesh file="a.obj"/></asset>', "refers outside"),
        ('<asset><texture name="t" fileup="../a.png"/></asset>', "refers outside"),
        ('<compiler meshdir="OUTSIDE"/>', "refers outside"),
        ('<compiler assetdir=".."/>', "refers outside"),
        ('<include file="OUTSIDE/a.xml"/>', "<include>"),
        ('<asset><model name="m" file="OUTSIDE/a.xml"/></asset>', "<model>"),
        ('<extension><plugin plugin="mujoco.pid"/></extension>', "<extension>"),
        ('<worldbody><replicate count="9"/></worldbody>', "<replicate>"),
        ('<actuator><motor joint="robot0_joint1"/></actuator>', "<actuator>"),
        ('<asset><texture name="t" builtin="flat" width="99999"/></asset>', "pixels"),
        ('<worldbody><body><joint/><geom size="1"/></body></worldbody>', "joints are not"),
        ('<worldbody><geom type="mesh" mesh="absent"/></worldbody>', "absent"),
    ],
)
def test_bad_xml_is_refused(kitchen, monkeypatch, addition, cause):
    # The outside files are valid, so only the loader's checks stand in the way.
    monkeypatch.chdir(kitchen.parent)
    Path("a.obj").write_bytes(TETRAHEDRON)
    Path("a.xml").write_text("<mujoco><worldbody/></mujoco>")
    ending = addition.replace("OUTSIDE", str(kitchen.parent)) + "</mujoco>"
    xml = read(kitchen)["scene.xml"].decode().replace("</mujoco>", ending)
    change(kitchen, {"scene.xml": xml})
    assert cause in refusal(archive.load, kitchen)


def test_xml_entities_are_refused(kitchen):
    xml = b'<!DOCTYPE mujoco [<!ENTITY a "b">]>' + read(kitchen)["scene.xml"]
    change(kitchen, {"scene.xml": xml})
    assert "document type" in refusal(archive.load, kitchen)


@pytest.mark.parametrize("name", ["obstacle", "robot0_link0", HAND_SITE, *CAMERA_NAMES.values()])
def test_a_missing_name_is_refused(kitchen, name):
    change(kitchen, {"scene.xml": read(kitchen)["scene.xml"].decode().replace(name, "other")})
    assert f"named {name}" in refusal(archive.load, kitchen)


@pytest.mark.parametrize(
    ("limit", "value", "cause"),
    [
        ("MAX_BYTES", 100, "larger than"),
        ("MAX_BYTES", 2**20, "unpacks to more than 1 MiB"),
        ("MAX_TEXT_BYTES", 500, "scene.xml unpacks"),
        ("MAX_MEMBERS", 4, "more than 4 members"),
        ("MAX_TEXELS", 15, "more than 15 pixels"),
    ],
)
def test_an_oversized_archive_is_refused(kitchen, monkeypatch, limit, value, cause):
    change(kitchen, {"zeros.obj": bytes(2**21)})
    monkeypatch.setattr(archive, limit, value)
    assert cause in refusal(archive.load, kitchen)


def test_an_understated_size_is_refused(kitchen):
    change(kitchen, {"zeros.obj": bytes(2**21)})
    content = bytearray(kitchen.read_bytes())
    # The unpacked size is 24 bytes into a member's entry in the zip's directory.
    struct.pack_into("<I", content, content.rindex(b"PK\x01\x02") + 24, 10)
    kitchen.write_bytes(content)
    assert "CRC" in refusal(archive.load, kitchen)


def test_compression_that_cannot_be_bounded_is_refused(kitchen):
    change(kitchen, {}, zipfile.ZIP_BZIP2)
    assert "compression method" in refusal(archive.load, kitchen)


@pytest.fixture
def fake_robocasa(tmp_path, monkeypatch):
    """Install a RoboCasa, and a robosuite whose `make` runs one given line."""

    def install(make="pass", robocasa="", assets=True):
        site = tmp_path / "site"
        site.mkdir()
        for folder in ("textures", "fixtures/coffee_machines", "objects/lightwheel") * assets:
            (site / "assets" / folder / "item").mkdir(parents=True)
        (site / "robocasa/models/fixtures/counter").mkdir(parents=True)
        (site / "robocasa/__init__.py").write_text(f"{robocasa}\nfrom . import models\n")
        (site / "robocasa/models/__init__.py").write_text(f"assets_root = {str(site / 'assets')!r}")
        (site / "robosuite.py").write_text(
            "import importlib.util, os\nload_composite_controller_config = dict\n"
            f"def make(name, seed, layout_and_style_ids, **_):\n    {make}\n"
        )
        monkeypatch.setenv("PYTHONPATH", str(site))
        return Path(sys.executable)

    return install


def test_export_names_a_missing_interpreter(tmp_path):
    message = refusal(export, tmp_path / "no-python", [0], tmp_path)
    assert "no-python" in message and "RoboCasa environment" in message


def test_export_names_an_unusable_folder(kitchen):
    assert "cannot create" in refusal(export, Path(sys.executable), [0], kitchen)


@pytest.mark.parametrize(
    ("fake", "cause"),
    [
        ({"robocasa": "import absent_package"}, "cannot import RoboCasa"),
        ({"robocasa": "assert False, 'MuJoCo must\\nbe 3.3.1'"}, "MuJoCo must be 3.3.1"),
        ({"robocasa": "raise SystemExit('broken')"}, "cannot run the RoboCasa export (broken)"),
        ({"assets": False}, "download_kitchen_assets"),
        ({"make": "open('absent/model.xml')"}, "download_kitchen_assets"),
        ({"make": "int(load_model_on_init=False)"}, "robosuite is too old"),
    ],
)
def test_export_names_a_broken_installation(fake_robocasa, tmp_path, fake, cause):
    assert cause in refusal(export, fake_robocasa(**fake), [0], tmp_path / "out")


def test_export_reports_each_unusable_seed_and_goes_on(fake_robocasa, tmp_path):
    python = fake_robocasa("raise RuntimeError(f'no room\\nin {layout_and_style_ids}')")
    assert export(python, [3, 10], tmp_path / "out") == {
        3: "no room in [(4, 4)]",
        10: "no room in [(1, 1)]",
    }
    assert not list((tmp_path / "out").iterdir())


def test_export_keeps_counter_regions_in_order(fake_robocasa, tmp_path):
    python = fake_robocasa(
        "from robocasa.models.fixtures import counter; raise ValueError(*counter.set([2, 1, 2]))"
    )
    assert export(python, [0], tmp_path / "out") == {0: "(2, 1)"}


def test_export_fixes_hashes_and_hides_the_scripts_neighbours(fake_robocasa, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "random")
    python = fake_robocasa(
        "raise ValueError(os.environ['PYTHONHASHSEED'], importlib.util.find_spec('scene'))"
    )
    assert export(python, [0], tmp_path / "out") == {0: "('0', None)"}
