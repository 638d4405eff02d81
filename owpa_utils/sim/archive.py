"""Loads a kitchen archive as a scene.

An archive is a flat zip of `scene.xml` (MJCF that already meets the contract of `Scene`), the
meshes and textures that it names, and `meta.json` (format version, obstacle box, provenance).
That of an imported scene also names places and boxes.
"""

import json
import math
import re
import struct
import xml.etree.ElementTree as ET
import zipfile
import zlib
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from owpa_utils.errors import OwpaError
from owpa_utils.sim.robocasa_export import (
    COLOUR_SPACE,
    FORMAT,
    META_MEMBER,
    XML_MEMBER,
    one_line,
)
from owpa_utils.sim.scene import (
    CAMERA_NAMES,
    HAND_SITE,
    JOINTS,
    MOST_NAMES,
    OBSTACLE_BODY,
    Box,
    Scene,
)
from owpa_utils.sim.task import OBSTACLE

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


def load(path: Path) -> Scene:
    """Read an archive, without unpacking it to disk or opening any other file."""
    try:
        members = _read_members(path)
        meta = json.loads(members.pop(META_MEMBER))
        obstacle, base = _read_obstacle(meta), _read_base(meta)
        places, boxes = _read_names(meta)
        xml = _checked_xml(members.pop(XML_MEMBER), members)
        spec = mujoco.MjSpec.from_string(xml)
        spec.assets = members
        _check_contract(spec.compile())
    except OSError as error:
        raise OwpaError(f"cannot read kitchen {path}: {error.strerror or error}") from error
    except (ValueError, *_DAMAGE) as error:
        raise OwpaError(
            f"{path} is not a usable kitchen archive: {one_line(error)}; "
            "write it again with `owpa import-scene` or `owpa export-robocasa`"
        ) from error
    return Scene(spec, obstacle, base, places, boxes)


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
    if not math.isfinite(x + y + yaw):
        raise ValueError("its base pose is not finite")
    # RoboJEPA reads the quaternion that robosuite gave the base, and that never has a negative w.
    half = (math.pi - (math.pi - yaw) % math.tau) / 2
    return (x, y, 0.0, 0.0, 0.0, math.sin(half), math.cos(half))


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


def _read_names(meta: Any) -> tuple[dict[str, np.ndarray], dict[str, Box]]:
    def point(value: Any) -> np.ndarray:
        if not (np.abs(found := np.array(value, float).reshape(3)) <= 10).all():
            raise ValueError
        return found

    try:
        places = {name: point(place) for name, place in meta.get("places", {}).items()}
        boxes = {
            n: Box(point(b["low"]), point(b["high"])) for n, b in meta.get("boxes", {}).items()
        }
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
        raise ValueError("its places or boxes are malformed, or over 10 m away") from error
    if max(len(places), len(boxes)) > MOST_NAMES:
        raise ValueError(f"it names more than {MOST_NAMES} places or boxes")
    if "target" in places or OBSTACLE in boxes:
        raise ValueError("it names a place or box as the task does")
    return places, boxes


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
            element.set("colorspace", COLOUR_SPACE)  # Earlier exports leave it to the PNG's tag.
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
