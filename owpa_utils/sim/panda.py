"""robosuite's Panda and gripper on a fixed pedestal, with the paper's two cameras."""

import threading
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import mujoco
import numpy as np

from owpa_utils.sim.projection import SIDE_FOV, SIDE_POSITION, SIDE_QUATERNION
from owpa_utils.sim.scene import CAMERA_NAMES, JOINTS, VISUAL_GROUP

HOME_JOINTS = np.array(
    [-0.01612974, -1.03446714, -0.02397936, -2.27550888, 0.03932365, 1.51639493, 0.69615947]
)
MOUNT_HEIGHT = 0.70
FINGER_OPENING = 0.04
# Drawn meshes are coarsened to about a pixel, since the full ones make a frame three times slower.
# The gripper is near the wrist camera, so its pixels are smaller.
ARM_CELL, GRIPPER_CELL = 0.009, 0.002
_assembling = threading.Lock()


def robosuite_assets() -> Path:
    """robosuite's asset folder. Importing robosuite would need OpenGL and take seconds."""
    return Path(str(distribution("robosuite").locate_file("robosuite/models/assets")))


def panda_spec() -> mujoco.MjSpec:
    """A fresh copy of the arm, alone in the world, for a kitchen to be built around."""
    with _assembling:
        return _assemble().copy()


@cache
def _assemble() -> mujoco.MjSpec:
    arm = _read("robots/panda/robot.xml", ARM_CELL)
    gripper = _read("grippers/panda_gripper.xml", GRIPPER_CELL)
    for joint in list(gripper.joints):
        # The task never grasps, so the fingers are welded fully open.
        finger, slide = joint.parent, np.zeros(3)
        mujoco.mju_rotVecQuat(slide, joint.axis, finger.quat / np.linalg.norm(finger.quat))
        finger.pos += slide * FINGER_OPENING * np.sign(joint.range.sum())
        gripper.delete(joint)
    arm.delete(arm.camera("robotview"))
    arm.attach(gripper, frame=arm.body("right_hand").add_frame(), prefix="gripper0_right_")

    spec = mujoco.MjSpec()
    spec.compiler.degree = False
    spec.attach(arm, frame=spec.worldbody.add_frame(pos=[0, 0, MOUNT_HEIGHT]), prefix="robot0_")
    for site in spec.sites:
        site.name = site.name.removeprefix("robot0_")
    for index, name in enumerate(JOINTS):
        # robosuite adds these two when it loads the arm.
        spec.joint(name).armature = 5.0 / (index + 1)
        spec.joint(name).frictionloss = 0.1
    spec.worldbody.add_camera(
        name=CAMERA_NAMES["side"], pos=SIDE_POSITION, quat=SIDE_QUATERNION, fovy=SIDE_FOV
    )
    spec.worldbody.add_geom(
        type=mujoco.mjtGeom.mjGEOM_CYLINDER,
        pos=[-0.05, 0, MOUNT_HEIGHT / 2],
        size=[0.12, MOUNT_HEIGHT / 2, 0],
        rgba=[0.75, 0.75, 0.77, 1],
        group=VISUAL_GROUP,
    )
    return spec


def _read(name: str, cell: float) -> mujoco.MjSpec:
    """One of robosuite's models, without motors or sensors, its meshes held in memory."""
    model = mujoco.MjModel.from_xml_path(str(robosuite_assets() / name))
    spec = mujoco.MjSpec.from_file(str(robosuite_assets() / name))
    for element in (*spec.actuators, *spec.sensors):
        spec.delete(element)
    drawn = {geom.meshname for geom in spec.geoms if geom.group == VISUAL_GROUP}
    solid = {geom.meshname for geom in spec.geoms if geom.group != VISUAL_GROUP}
    for mesh in list(spec.meshes):
        vertices, faces = triangles(model, model.mesh(mesh.name).id)
        if mesh.name in drawn:
            vertices, faces = _coarsen(vertices, faces, cell)
        if mesh.name in drawn | solid and len(faces) >= 4:
            mesh.file = ""
            mesh.uservert, mesh.userface = vertices.ravel(), faces.ravel()
            mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
            mesh.smoothnormal = True
        else:
            for geom in [geom for geom in spec.geoms if geom.meshname == mesh.name]:
                spec.delete(geom)
            spec.delete(mesh)
    return spec


def triangles(model: mujoco.MjModel, mesh: int) -> tuple[np.ndarray, np.ndarray]:
    """Vertices `[V, 3]` in the file's own frame, which the compiler re-centres, and faces."""
    vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    faces = model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]
    rotation = np.zeros(9)
    mujoco.mju_quat2Mat(rotation, model.mesh_quat[mesh])
    return vertices @ rotation.reshape(3, 3).T + model.mesh_pos[mesh], faces


def _coarsen(vertices: np.ndarray, faces: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
    """Merge the vertices of each grid cell into their mean, and drop the faces that collapse."""
    _, cell = np.unique(np.floor(vertices / size), axis=0, return_inverse=True)
    merged = np.stack([np.bincount(cell, axis) for axis in vertices.T], 1)
    faces = cell[faces]
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]
    return merged / np.bincount(cell)[:, None], faces
