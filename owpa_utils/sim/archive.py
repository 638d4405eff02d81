"""Kitchen archives: export them from RoboCasa, and load them as scenes.

An archive is a flat zip of `scene.xml` (MJCF that already meets the contract of `Scene`), the
meshes and textures that it names, and `meta.json` (format version, obstacle box, provenance).
"""

import json
import os
import re
import struct
import subprocess
import xml.etree.ElementTree as ET
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from owpa_utils.errors import OwpaError
from owpa_utils.sim import robocasa_export
from owpa_utils.sim.robocasa_export import (
    FATAL,
    FORMAT,
    META_MEMBER,
    UNUSABLE,
    WRITTEN,
    XML_MEMBER,
    one_line,
)
from owpa_utils.sim.scene import CAMERA_NAMES, HAND_SITE, JOINTS, OBSTACLE_BODY, Box, Scene

MAX_BYTES = 2**30  # Packed or unpacked.
MAX_TEXT_BYTES = 2**25  # The XML or the metadata, which grow many times over when parsed.
MAX_MEMBERS = 20_000
MAX_TEXELS = 2**30  # All textures together, once decoded.

# An allow-list, because MJCF has many ways to read a file, load code or multiply a model:
# include, model, attach, flexcomp, plugin, replicate and more with each release.
_TAGS = {
    *("mujoco", "compiler", "option", "flag", "size", "statistic", "default"),
    *("visual", "global", "quality", "headlight", "map", "scale", "rgba"),
    *("asset", "mesh", "texture", "material", "layer", "contact", "exclude", "pair"),
    *("worldbody", "body", "frame", "inertial", "joint", "geom", "site", "camera", "light"),
}
_MEMBER_NAME = re.compile(r"[a-z0-9_-]+\.(xml|json|obj|stl|msh|png)")
# What zipfile, json and ElementTree raise on damaged input.
_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, RuntimeError, ET.ParseError)


def export(python: Path, seeds: Sequence[int], out: Path) -> dict[int, str | None]:
    """Write `out/<seed>.zip` for each seed, using the RoboCasa that `python` can import.

    Maps each seed to the reason why it is unusable, or to None if it was written.
    """
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OwpaError(f"cannot create {out} ({error.strerror}); choose another folder") from error
    # A process for each seed keeps a kitchen independent of those before it, and of their crashes.
    return {seed: _export_one(python, seed, out) for seed in dict.fromkeys(seeds)}


def _export_one(python: Path, seed: int, out: Path) -> str | None:
    fix = "give the path of the Python interpreter in your RoboCasa environment"
    try:
        result = subprocess.run(
            [python, robocasa_export.__file__, out.absolute(), str(seed)],
            # The order of a set of names must not be able to change a kitchen.
            env={**os.environ, "PYTHONHASHSEED": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise OwpaError(f"cannot run {python} ({error.strerror}); {fix}") from error
    for line in result.stdout.splitlines():
        if line.startswith(FATAL):
            raise OwpaError(line.removeprefix(FATAL))
        if line.startswith(UNUSABLE):
            return line.removeprefix(f"{UNUSABLE}seed {seed}: ")
        if line.startswith(WRITTEN):
            return None
    if result.returncode < 0:
        return f"RoboCasa was killed by signal {-result.returncode}"
    last = (result.stderr.strip().splitlines() or ["no output"])[-1]
    raise OwpaError(f"{python} cannot run the RoboCasa export ({last}); {fix}")


def write(scene: Scene, path: Path) -> None:
    """Write any scene as an archive. MuJoCo rounds its numbers to six significant digits."""
    spec = scene.spec
    root = ET.fromstring(spec.to_xml())
    # `to_xml` omits this setting, without which visual geoms would add to the links' masses.
    low, high = spec.compiler.inertiagrouprange
    root.insert(0, ET.Element("compiler", inertiagrouprange=f"{low} {high}"))

    def read(tag: str, file: str) -> bytes:
        if file in spec.assets:
            return spec.assets[file]
        folder = spec.meshdir if tag == "mesh" else spec.texturedir
        return Path(spec.modelfiledir, folder, file).read_bytes()

    box = {"low": scene.obstacle.low.tolist(), "high": scene.obstacle.high.tolist()}
    robocasa_export.pack(path, root, read, {"obstacle": box})


def load(path: Path) -> Scene:
    """Read an archive, without unpacking it to disk or opening any other file."""
    try:
        members = _read_members(path)
        meta = json.loads(members.pop(META_MEMBER))
        obstacle, base = _read_obstacle(meta), _read_base(meta)
        xml = _checked_xml(members.pop(XML_MEMBER), members)
        spec = mujoco.MjSpec.from_string(xml)
        spec.assets = members
        _check_contract(spec.compile())
    except OSError as error:
        raise OwpaError(f"cannot read kitchen {path}: {error.strerror or error}") from error
    except (ValueError, *_DAMAGE) as error:
        raise OwpaError(
            f"{path} is not a usable kitchen archive: {one_line(error)}; "
            "export it again with `owpa export-robocasa`"
        ) from error
    return Scene(spec, obstacle, base)


def _read_members(path: Path) -> dict[str, bytes]:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
    with zipfile.ZipFile(path) as archive:
        infos = archive.infolist()
        if len(infos) > MAX_MEMBERS:
            raise ValueError(f"it has more than {MAX_MEMBERS} members")
        if sum(info.file_size for info in infos) > MAX_BYTES:
            raise ValueError(f"it unpacks to more than {MAX_BYTES >> 20} MiB")
        members = {}
        for info in infos:
            name = info.filename
            if not _MEMBER_NAME.fullmatch(name) or name in members:
                raise ValueError(f"the member name {name!r} is repeated or not allowed")
            if name in (XML_MEMBER, META_MEMBER) and info.file_size > MAX_TEXT_BYTES:
                raise ValueError(f"{name} unpacks to more than {MAX_TEXT_BYTES >> 20} MiB")
            # Only these methods, read with a size, stop early if the header understates it.
            if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError(f"{name} uses an unsupported compression method")
            with archive.open(info) as member:
                members[name] = member.read(info.file_size)
    for name in (META_MEMBER, XML_MEMBER):
        if name not in members:
            raise ValueError(f"it has no {name}")
    return members


def _read_base(meta: Any) -> tuple[float, ...]:
    try:
        x, y, yaw = map(float, meta.get("base_x_y_yaw", (0, 0, 0)))
    except TypeError as error:
        raise ValueError("its base pose is malformed") from error
    return (x, y, 0.0, 0.0, 0.0, float(np.sin(yaw / 2)), float(np.cos(yaw / 2)))


def _read_obstacle(meta: Any) -> Box:
    version = meta.get("format") if isinstance(meta, dict) else None
    if version != FORMAT:
        raise ValueError(f"it has format {version!r}, and this version reads format {FORMAT}")
    try:
        corners = np.array([meta["obstacle"]["low"], meta["obstacle"]["high"]], dtype=float)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise ValueError("its obstacle box is missing or malformed") from error
    if corners.shape != (2, 3) or not np.isfinite(corners).all() or any(corners[0] >= corners[1]):
        raise ValueError("its obstacle box is not a finite box of positive size")
    return Box(corners[0], corners[1])


def _checked_xml(content: bytes, assets: dict[str, bytes]) -> str:
    text = content.decode()
    if "<!DOCTYPE" in text or "\0" in text:
        raise ValueError("its XML declares a document type or is not UTF-8")
    root = ET.fromstring(text)
    texels = 0
    for element in root.iter():
        if element.tag not in _TAGS:
            raise ValueError(f"its XML uses <{element.tag}>, which is not allowed")
        for key, value in element.attrib.items():
            is_folder = key in ("assetdir", "meshdir", "texturedir")
            if is_folder or (key.startswith("file") and value not in assets):
                raise ValueError(f"its XML refers outside the archive with {key}={value!r}")
        if element.tag == "texture":
            texels += _texels(element, assets)
        if element.tag == "size":
            element.clear()  # An archive does not get to choose how much memory is reserved.
    if texels > MAX_TEXELS:
        raise ValueError(f"its textures decode to more than {MAX_TEXELS} pixels")
    # MuJoCo has its own parser, so it gets the tree that was checked and not the original text.
    return ET.tostring(root, encoding="unicode")


def _texels(texture: ET.Element, assets: dict[str, bytes]) -> int:
    """A texture's size in pixels, found without decoding or generating it."""
    width, height = (abs(int(texture.get(key, "0"))) for key in ("width", "height"))
    total = width * (height if texture.get("type") == "2d" else 6 * width)
    for key, name in texture.attrib.items():
        if key.startswith("file"):
            if not assets[name].startswith(b"\x89PNG"):
                raise ValueError(f"the texture {name} is not a PNG image")
            width, height = struct.unpack_from(">II", assets[name], 16)
            total += width * height
    return total


def _check_contract(model: mujoco.MjModel) -> None:
    if tuple(model.joint(i).name for i in range(model.njnt)) != JOINTS:
        raise ValueError(f"its joints are not exactly {JOINTS[0]} to {JOINTS[-1]}")
    needed = [("body", OBSTACLE_BODY), ("body", "robot0_link0"), ("site", HAND_SITE)]
    for kind, name in needed + [("camera", name) for name in CAMERA_NAMES.values()]:
        if mujoco.mj_name2id(model, mujoco.mju_str2Type(kind), name) < 0:
            raise ValueError(f"it has no {kind} named {name}")
