"""Anybody's MJCF as a rigid room in the robot's base frame, written out beside our arm.

The source is compiled once, and its geoms are copied at their world poses. So its names, default
classes, joints, motors and options cannot clash with the arm's.
"""

import difflib
import io
import math
import xml.etree.ElementTree as ET
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from owpa_utils.errors import OwpaError
from owpa_utils.sim.panda import panda_spec, triangles
from owpa_utils.sim.robocasa_export import REACH, one_line, pack, text
from owpa_utils.sim.scene import OBSTACLE_BODY, VISUAL_GROUP, Box
from owpa_utils.sim.stepper import subtree

SHOULDER = np.array([0, 0, 1.033])
HIDDEN_GROUP = 3
TEXTURE_SIDE = 1024  # pixels; the cameras' frames are far smaller
_GEOM = mujoco.mjtGeom


def _keyword(enum: Any, value: Any) -> str:
    """MJCF's word for a value of one of MuJoCo's enums."""
    return str(enum(int(value)).name.rpartition("_")[2].lower())


class Room:
    """The scene in `file`, at rest as modelled, seen from a base at `(x, y, z, yaw)` in its frame.

    `without` names bodies to leave out. `move` shifts bodies, in the scene's frame. The geoms of
    `groups` are drawn.
    """

    def __init__(
        self,
        file: Path,
        obstacle: str,
        base: Sequence[float],
        without: Iterable[str] = (),
        move: Mapping[str, Sequence[float]] | None = None,
        groups: Sequence[int] = (0, 1, 2),
    ) -> None:
        if not file.is_file():
            raise OwpaError(f"there is no file {file}")
        if file.suffix != ".xml":
            raise OwpaError(f"MuJoCo reads MJCF only from a file whose name ends in .xml: {file}")
        try:
            self.spec = mujoco.MjSpec.from_file(str(file.absolute()))
            self.model = model = self.spec.compile()
        except ValueError as error:
            raise OwpaError(f"MuJoCo cannot load {file}: {one_line(error)}") from error
        self.file, self.base, self.data = file, np.array(base), mujoco.MjData(model)
        for update in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_camlight):
            update(model, self.data)
        self.turn = Rotation.from_euler("z", base[3]).as_matrix()  # from the base to the scene
        self.shift = np.zeros((model.nbody, 3))
        for name, by in (move or {}).items():
            self.shift[subtree(model, self._body(name))] += by
        self.kept = np.ones(model.nbody, bool)
        for name in without:
            self.kept[subtree(model, self._mount(self._body(name)))] = False

        shown = np.isin(model.geom_group.clip(0, 5), groups)
        # MuJoCo takes a material's colour, unless the geom has one of its own.
        plain = (model.geom_rgba == [0.5, 0.5, 0.5, 1]).all(axis=1)
        of_material = np.r_[model.mat_rgba[:, 3], 1][model.geom_matid]
        alpha = np.where(plain, of_material, model.geom_rgba[:, 3])
        solid = (model.geom_contype | model.geom_conaffinity) != 0
        solid[np.r_[model.pair_geom1, model.pair_geom2]] = True
        kept = self.kept[model.geom_bodyid] & (model.geom_type != _GEOM.mjGEOM_HFIELD.value)
        self.drawn, self.solid = kept & shown & (alpha > 0), kept & solid
        self.centres = self.points(self.data.geom_xpos, model.geom_bodyid)
        self.axes = self.turn.T @ self.data.geom_xmat.reshape(-1, 3, 3)

        self.obstacle = self._body(obstacle)
        self.parts = self.geoms_of(self.obstacle)
        if not (self.parts & self.drawn).any():
            cause = "has no geom in the groups that are drawn (see --groups)"
            raise OwpaError(
                f"the obstacle {obstacle!r} {cause if self.kept[self.obstacle] else 'is left out'}"
            )
        if not (self.parts & self.solid).any():
            self.solid |= self.parts  # or nothing could ever touch it

    def _body(self, name: str) -> int:
        names = [self.model.body(body).name for body in range(self.model.nbody)]
        if name and name in names[1:]:
            return names.index(name)
        named = list(filter(None, names[1:]))
        close = difflib.get_close_matches(name, named, 20, cutoff=0)
        raise OwpaError(
            f"{self.file} has no body named {name!r}; "
            + (f"the nearest names are {', '.join(close)}" if close else "it names no body")
        )

    def _mount(self, body: int) -> int:
        """A robot often stands on a body with no name, which could not be left out otherwise."""
        parent = self.model.body_parentid[body]
        alone = np.count_nonzero(self.model.body_parentid == parent) == 1
        return self._mount(parent) if alone and not self.model.body(parent).name else body

    def points(self, points: np.ndarray, bodies: Any) -> np.ndarray:
        """Points `[..., 3]` of the scene's frame, fixed to `bodies` `[...]`, in the base frame."""
        return (points + self.shift[bodies] - self.base[:3]) @ self.turn

    def geoms_of(self, body: int) -> np.ndarray:
        """A mask of the geoms, drawn or solid, of a body and all that it carries."""
        return subtree(self.model, body)[self.model.geom_bodyid] & (self.drawn | self.solid)

    def bounds(self, geoms: np.ndarray) -> Box:
        """The tightest box round the geoms of a mask."""
        corners = np.vstack([self._extremes(geom) for geom in np.flatnonzero(geoms)])
        return Box(corners.min(axis=0), corners.max(axis=0))

    def _extremes(self, geom: Any) -> np.ndarray:
        model, axes, size = self.model, self.axes[geom], self.model.geom_size[geom]
        along = np.abs(axes[:, 2])
        match _keyword(_GEOM, model.geom_type[geom]):
            case "mesh" | "sdf":
                mesh = model.geom_dataid[geom]
                vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
                return self.centres[geom] + vertices @ axes.T
            case "sphere":
                half = np.full(3, size[0])
            case "capsule":
                half = along * size[1] + size[0]
            case "cylinder":
                half = along * size[1] + size[0] * np.linalg.norm(axes[:, :2], axis=1)
            case "ellipsoid":
                half = np.linalg.norm(axes * size, axis=1)
            case _:
                half = np.abs(axes) @ size
        return self.centres[geom] + [-half, half]

    def label(self, geom: int) -> str:
        """What a message calls a geom: the nearest name on the way up to the world."""
        body = self.model.geom_bodyid[geom]
        while not self.model.body(body).name:
            body = self.model.body_parentid[body]
        if body:
            return f"the body {self.model.body(body).name!r}"
        return f"the geom {self.model.geom(geom).name or int(geom)!r}"

    def write(self, path: Path, meta: dict[str, Any]) -> None:
        """Write the archive. In it, the source's geom number N is named `scene_N`."""
        model, root = self.model, ET.fromstring(panda_spec().to_xml())
        world, files = ET.SubElement(root, "worldbody"), dict[str, bytes]()
        assets = ET.SubElement(root, "asset")
        obstacle = _add(world, "body", name=OBSTACLE_BODY)
        _add(obstacle, "inertial", pos=[0, 0, 0], mass=1, diaginertia=[1, 1, 1])
        gap = np.linalg.norm(self.centres - SHOULDER, axis=1) - model.geom_rbound
        near = (gap < REACH) | (model.geom_type == _GEOM.mjGEOM_PLANE.value) | self.parts
        solid = self.solid & near
        copied = np.flatnonzero(self.drawn | solid)
        for geom in copied:
            _add(
                obstacle if self.parts[geom] else world,
                "geom",
                name=f"scene_{geom}",
                group=VISUAL_GROUP if self.drawn[geom] else HIDDEN_GROUP,
                contype=int(solid[geom]),
                conaffinity=int(solid[geom]),
                **self._shape(geom),
            )
        for mesh in np.unique(model.geom_dataid[copied]):
            if mesh >= 0:
                files[f"{mesh}.obj"] = _obj(model, mesh)
                # The same rule gives the same frame, on which a cube texture's pattern depends.
                inertia = _keyword(mujoco.mjtMeshInertia, self.spec.meshes[mesh].inertia)
                _add(assets, "mesh", name=f"scene_{mesh}", file=f"{mesh}.obj", inertia=inertia)
        textures = np.flatnonzero(model.tex_type == mujoco.mjtTexture.mjTEXTURE_SKYBOX.value)[:1]
        for material in np.unique(model.geom_matid[self.drawn]):
            if material >= 0:
                added = _add(assets, "material", name=f"scene_{material}")
                _copy(added, model, "mat", material)
                texture = model.mat_texid[material, mujoco.mjtTextureRole.mjTEXROLE_RGB]
                if texture >= 0:
                    added.set("texture", f"scene_{texture}")
                    textures = np.union1d(textures, [texture])
        for texture in textures:
            files[f"{texture}.png"], layout = _png(model, texture)
            _add(assets, "texture", name=f"scene_{texture}", file=f"{texture}.png", **layout)
        self._light(root, world)
        pack(path, root, lambda _, file: files[file], meta)

    def _shape(self, geom: Any) -> dict[str, Any]:
        model, position = self.model, self.centres[geom]
        turn = Rotation.from_matrix(self.axes[geom])
        if (mesh := model.geom_dataid[geom]) >= 0:
            # The compiler folds a mesh's own frame into its geom's pose, and will do so again.
            turn *= Rotation.from_quat(model.mesh_quat[mesh], scalar_first=True).inv()
            position = position - turn.apply(model.mesh_pos[mesh])
            shape = {"type": "mesh", "mesh": f"scene_{mesh}"}
        else:
            shape = {"type": _keyword(_GEOM, model.geom_type[geom]), "size": model.geom_size[geom]}
        if self.drawn[geom] and model.geom_matid[geom] >= 0:
            shape["material"] = f"scene_{model.geom_matid[geom]}"
        pose = {"pos": position, "quat": turn.as_quat(scalar_first=True)}
        return shape | pose | {"rgba": model.geom_rgba[geom]}

    def _light(self, root: ET.Element, world: ET.Element) -> None:
        model, head = self.model, self.model.vis.headlight
        shades = {
            name: getattr(head, name) for name in ("active", "ambient", "diffuse", "specular")
        }
        _add(ET.SubElement(root, "visual"), "headlight", **shades)
        for light in np.flatnonzero(
            self.kept[model.light_bodyid] & model.light_active.astype(bool)
        ):
            added = _add(
                world,
                "light",
                type=_keyword(mujoco.mjtLightType, model.light_type[light]),
                pos=self.points(self.data.light_xpos[light], model.light_bodyid[light]),
                dir=self.data.light_xdir[light] @ self.turn,
                castshadow="false",
            )
            _copy(added, model, "light", light)


_COPIED = {
    "mat": ("rgba", "emission", "specular", "shininess", "texrepeat", "texuniform"),
    "light": ("ambient", "diffuse", "specular", "attenuation", "cutoff", "exponent"),
}


def _copy(element: ET.Element, model: mujoco.MjModel, kind: str, index: Any) -> None:
    for name in _COPIED[kind]:
        element.set(name, _text(getattr(model, f"{kind}_{name}")[index]))


def _text(value: Any) -> str:
    if isinstance(value, str | np.bool):
        return value if isinstance(value, str) else str(value).lower()
    return text(np.ravel(value))


def _add(parent: ET.Element, tag: str, **values: Any) -> ET.Element:
    return ET.SubElement(parent, tag, {name: _text(value) for name, value in values.items()})


def _obj(model: mujoco.MjModel, mesh: int) -> bytes:
    """A mesh in its file's own frame, whatever its format was, with its scale applied."""
    vertices, faces = triangles(model, mesh)
    of_faces = slice(model.mesh_faceadr[mesh], model.mesh_faceadr[mesh] + len(faces))
    normals = model.mesh_normal[model.mesh_normaladr[mesh] :][: model.mesh_normalnum[mesh]]
    normals = Rotation.from_quat(model.mesh_quat[mesh], scalar_first=True).apply(normals)
    out, corners, corner = io.BytesIO(), [faces, model.mesh_facenormal[of_faces]], " %d//%d"
    np.savetxt(out, vertices, "v %.8g %.8g %.8g")
    np.savetxt(out, normals, "vn %.4g %.4g %.4g")
    if (first := model.mesh_texcoordadr[mesh]) >= 0:
        # MuJoCo turns an OBJ's texture coordinates upside down.
        coordinates = model.mesh_texcoord[first:][: model.mesh_texcoordnum[mesh]]
        np.savetxt(out, [0, 1] + [1, -1] * coordinates, "vt %.6g %.6g")
        corners.insert(1, model.mesh_facetexcoord[of_faces])
        corner = " %d/%d/%d"
    np.savetxt(out, np.stack(corners, 2).reshape(len(faces), -1) + 1, "f" + 3 * corner)
    return out.getvalue()


def _png(model: mujoco.MjModel, texture: int) -> tuple[bytes, dict[str, str]]:
    """A texture, whether it was a file or generated, and the attributes that lay it out."""
    shape = [
        int(sizes[texture]) for sizes in (model.tex_height, model.tex_width, model.tex_nchannel)
    ]
    pixels = model.tex_data[model.tex_adr[texture] :][: math.prod(shape)].reshape(shape)
    layout = {"type": _keyword(mujoco.mjtTexture, model.tex_type[texture])}
    faces = 1 if layout["type"] == "2d" else shape[0] // shape[1]
    if faces == 6:
        layout |= {"gridsize": "6 1", "gridlayout": "RLUDFB"}
    size = min(shape[1], TEXTURE_SIDE), faces * min(shape[0] // faces, TEXTURE_SIDE)
    image = Image.fromarray(pixels[..., :3] if shape[2] >= 3 else pixels[..., 0]).convert("RGB")
    image.resize(size, Image.Resampling.BOX).save(out := io.BytesIO(), "PNG", compress_level=1)
    return out.getvalue(), layout
