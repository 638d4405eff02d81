"""Moves the hand through any kitchen, with contact dynamics.

robosuite computes joint torques in Python at every physics step. Here MuJoCo's own Cartesian
servos do that in C, and Python only moves their set-point, 20 times a simulated second.
"""

import math
from dataclasses import dataclass

import mujoco
import numpy as np
from mujoco import rollout
lazy from scipy.spatial.transform import Rotation

from owpa_utils.errors import OwpaError, having
from owpa_utils.sim.arrays import finite
from owpa_utils.sim.clearance import Clearance
from owpa_utils.sim.faults import GUARD_MARGIN, HEALTHY, Fault
from owpa_utils.sim.panda import FINGER_OPENING, HOME_JOINTS
from owpa_utils.sim.scene import HAND_SITE, JOINTS, OBSTACLE_BODY, Scene
from owpa_utils.sim.workspace import shorten, target_of

TIMESTEP, TICK = 0.01, 0.05  # s: of the physics, and between moves of the set-point
ARM = slice(7)  # its joints come first; a task may add others
MAX_TICKS = 200
TOLERANCE = 0.001  # m
# The set-point stays this near a hand at rest, which limits its pushing force to 48 N. It runs
# further ahead of a moving hand, by some ticks' progress, up to a lead that gives 0.35 m/s.
LEAD, LEAD_TICKS, MAX_LEAD = 0.004, 3.3, 0.045
STALL = 0.0001  # m a tick: slower than this, a move has ended
ELBOW, STRAIGHT_ELBOW = 3, -0.6  # rad; beyond this the arm is all but fully stretched
LINEAR_GAINS = (12000.0, 1200.0)  # N/m, N·s/m
ANGULAR_GAINS = (2000.0, 150.0)  # N·m/rad, N·m·s/rad
POSTURE_GAINS = (25.0, 15.0)  # N·m/rad, N·m·s/rad, on the one motion that leaves the hand still

_STATE = mujoco.mjtState
_CONTROL = int(_STATE.mjSTATE_CTRL) | int(_STATE.mjSTATE_QFRC_APPLIED)


@dataclass(frozen=True)
class Move:
    """What happened during one command. Contacts count at any physics step of it."""

    hand: np.ndarray  # [3], at the end
    hit_obstacle: bool
    hit_kitchen: bool
    guarded: bool  # the joint-limit guard cancelled some of it
    strained: bool  # the arm was at the end of its own reach, as its joint angles show
    joints: np.ndarray  # [tick, joint]


class Simulator:
    """The arm in one kitchen. Every fact is read from the live MuJoCo state."""

    def __init__(self, scene: Scene, timestep: float = TIMESTEP) -> None:
        self.scene, self.obstacle = scene, scene.obstacle
        self.fault: Fault = HEALTHY
        self.model = model = _with_servos(scene.spec, timestep)
        self.data = mujoco.MjData(model)
        self._limits = np.array([scene.spec.joint(name).range for name in JOINTS])
        self._site = model.site(HAND_SITE).id
        self._jacobian = np.zeros((6, model.nv))
        self._rollout = rollout.Rollout(nthread=0)
        self.set_joints(np.r_[HOME_JOINTS, model.qpos0[7:]])
        # The servos hold the hand's orientation at that of a fixed site: give it the home one.
        self._upright = np.zeros(4)
        mujoco.mju_mat2Quat(self._upright, self.data.site_xmat[self._site])
        model.site("upright").quat = self._upright
        model.site("upright").sameframe = 0

        solid = (model.geom_contype | model.geom_conaffinity) != 0
        arm = subtree(model, model.joint(JOINTS[0]).bodyid[0])[model.geom_bodyid]
        robot = subtree(model, model.body("robot0_link0").id)[model.geom_bodyid]
        obstacle = subtree(model, model.body(OBSTACLE_BODY).id)[model.geom_bodyid]
        # The shoulder only turns in place, and would hide every other clearance.
        limbs = subtree(model, model.joint(JOINTS[2]).bodyid[0])[model.geom_bodyid] & arm
        fixed = solid & (model.body_weldid[model.geom_bodyid] == 0)
        self.clearance, self.kitchen_clearance = (
            Clearance(model, self.data, np.flatnonzero(limbs & solid), np.flatnonzero(rest & fixed))
            for rest in (obstacle, ~obstacle & ~robot)
        )

    @property
    def hand(self) -> np.ndarray:
        return self.data.site_xpos[self._site].copy()

    @property
    def joints(self) -> np.ndarray:
        return self.data.qpos.copy()

    @property
    def joint_margin(self) -> float:
        """Angle from the nearest joint limit, rad."""
        return float(self._margin(self.data.qpos))

    def robot_state(self) -> np.ndarray:
        """RoboJEPA's 14 numbers: the base's position and quaternion (xyzw) in the room, the hand's
        position and the xyz of its quaternion in the base frame, and a finger's opening.
        """
        # SciPy's choice between the two signs of a quaternion is the one that RoboJEPA learned.
        turn = Rotation.from_matrix(self.data.body("robot0_right_hand").xmat.reshape(3, 3))
        return np.array([*self.scene.base, *self.hand, *turn.as_quat()[:3], FINGER_OPENING])

    def snapshot(self) -> np.ndarray:
        """Everything that decides the next move; the controller keeps no state of its own."""
        return self._get(_STATE.mjSTATE_INTEGRATION)

    def restore(self, snapshot: np.ndarray, warm_start: bool = True) -> None:
        """`warm_start=False` forgets the solver's last answer, as the paper's first copy did."""
        if np.shape(snapshot) != self.snapshot().shape:
            raise OwpaError("restore takes what this kitchen's `snapshot` gave")
        mujoco.mj_setState(self.model, self.data, snapshot, _STATE.mjSTATE_INTEGRATION)
        if not warm_start:
            self.data.qacc_warmstart[:] = 0
        self._update()

    def set_joints(self, joints: np.ndarray) -> None:
        """Put everything at rest at these positions `[joint]`, whatever is in the way."""
        joints = finite("a pose", joints, self.model.nq)
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos[:] = joints
        self._update()

    def place(self, hand: np.ndarray) -> bool:
        """Put the arm at rest with its hand at `[3]`, whatever is in the way; False if too far."""
        hand, arm = finite("a place", hand, 3), self.data.qpos[ARM]
        self.set_joints(np.r_[HOME_JOINTS, self.data.qpos[7:]])
        orientation, turn = np.zeros(4), np.zeros(3)
        for _ in range(60):
            mujoco.mju_mat2Quat(orientation, self.data.site_xmat[self._site])
            mujoco.mju_subQuat(turn, self._upright, orientation)
            turn = self.data.site_xmat[self._site].reshape(3, 3) @ turn
            error = np.concatenate([shorten(hand - self.hand, 0.1), turn])
            slack = self._slack()
            relax = slack * (slack @ (HOME_JOINTS - arm))
            if np.abs(error).max() < 1e-5 and np.abs(relax).max() < 1e-2:
                return True
            step = np.linalg.lstsq(self._jacobian[:, ARM], error, rcond=1e-3)[0] + 0.5 * relax
            arm[:] = np.clip(arm + step, *self.model.jnt_range[ARM].T)
            self._update()
        return False

    def move(self, command: np.ndarray) -> Move:
        """Translate the hand by `command` `[3]`, until it is within 1 mm or can go no further."""
        command, model, data = finite("a command", command, 3), self.model, self.data
        having("the fault", self.fault, "corrupt")
        hand, substeps = self.hand, round(TICK / model.opt.timestep)
        target = target_of(hand, self.fault.corrupt(command))
        states = np.empty((1, substeps, mujoco.mj_stateSize(model, _STATE.mjSTATE_FULLPHYSICS)))
        states[0, -1] = self._get(_STATE.mjSTATE_FULLPHYSICS)
        control = np.zeros((1, substeps, 6 + model.nv))
        counts = np.zeros((MAX_TICKS, substeps, model.nsensordata))
        joints, guarded, slow, progress = [], False, 0, 0.0
        for tick in range(MAX_TICKS):
            held = self.fault.kind == "guard" and self.joint_margin < GUARD_MARGIN
            guarded |= held
            lead = 0.0 if held else min(LEAD + LEAD_TICKS * progress, MAX_LEAD)
            control[0, :, :3] = hand + (target - hand) * lead / max(
                math.dist(target, hand), lead, 1e-9
            )
            slack = self._slack()
            pull = POSTURE_GAINS[0] * (HOME_JOINTS - data.qpos[ARM])
            pull -= POSTURE_GAINS[1] * data.qvel[ARM]
            control[0, :, 6:13] = slack * (slack @ pull)
            self._rollout.rollout(
                [model],
                [data],
                states[:, -1].copy(),
                control,
                control_spec=_CONTROL,
                nstep=substeps,
                initial_warmstart=data.qacc_warmstart[None].copy(),
                state=states,
                sensordata=counts[tick : tick + 1],
                skip_checks=True,
            )
            self._update()
            joints.append(self.joints)
            before, hand = hand, self.hand
            travelled = math.dist(hand, before)
            progress = max(math.dist(target, before) - math.dist(target, hand), 0.0)
            slow = slow + 1 if travelled < STALL else 0
            # Passing the target at speed is not arriving.
            if slow == 2 or max(travelled, math.dist(target, hand)) < TOLERANCE:
                break
        everything, obstacle, itself = counts[: len(joints)].sum(axis=(0, 1))
        poses = np.array(joints)
        strained = (self._margin(poses) < 0.01) | (poses[:, ELBOW] > STRAIGHT_ELBOW)
        hit_kitchen = bool(everything - obstacle - itself)
        return Move(hand, bool(obstacle), hit_kitchen, guarded, bool(strained.any()), poses)

    def clearances(self, joints: np.ndarray) -> np.ndarray:
        """Clearance to the obstacle and to the kitchen `[N, 2]` at the poses `[N, joint]`."""
        state, found = self.snapshot(), []
        for pose in joints:
            self.data.qpos[:] = pose
            mujoco.mj_kinematics(self.model, self.data)
            found.append((self.clearance(), self.kitchen_clearance()))
        self.restore(state)
        return np.array(found)

    def _margin(self, joints: np.ndarray) -> np.ndarray:
        low, high = self._limits.T
        return np.minimum(joints[..., ARM] - low, high - joints[..., ARM]).min(axis=-1)

    def _get(self, part: int) -> np.ndarray:
        state = np.empty(mujoco.mj_stateSize(self.model, part))
        mujoco.mj_getState(self.model, self.data, state, part)
        return state

    def _update(self) -> None:
        mujoco.mj_kinematics(self.model, self.data)
        mujoco.mj_comPos(self.model, self.data)

    def _slack(self) -> np.ndarray:
        """The unit joint motion `[7]` that leaves the hand's position and orientation alone."""
        mujoco.mj_jacSite(self.model, self.data, self._jacobian[:3], self._jacobian[3:], self._site)
        return np.linalg.svd(self._jacobian[:, ARM])[2][-1]


def subtree(model: mujoco.MjModel, root: int) -> np.ndarray:
    """A mask of the bodies: `root`, and all that it carries."""
    inside = np.arange(model.nbody) == root
    for body in range(root + 1, model.nbody):
        inside[body] = inside[model.body_parentid[body]]
    return inside


def _with_servos(kitchen: mujoco.MjSpec, timestep: float) -> mujoco.MjModel:
    spec = kitchen.copy()
    spec.option.timestep = timestep
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    # The arm's controller cancels gravity exactly.
    if len(spec.joints) == len(JOINTS):
        spec.option.gravity[:] = 0
    else:
        for body in spec.body("robot0_link0").find_all(mujoco.mjtObj.mjOBJ_BODY):
            body.gravcomp = 1
    # The motors' torque limits are left out on purpose. Once the wrist's saturates, these stiff
    # servos no longer push in the direction asked for, and they twist the arm into the counter.
    # And the elbow stops just short of straight: past that it flips, and cannot come back.
    spec.joint(JOINTS[ELBOW]).range[1] = STRAIGHT_ELBOW + 0.05
    spec.worldbody.add_site(name="origin")
    spec.worldbody.add_site(name="upright")
    for axis, gear in enumerate(np.eye(6)):
        stiffness, damping = LINEAR_GAINS if axis < 3 else ANGULAR_GAINS
        servo = spec.add_actuator(
            trntype=mujoco.mjtTrn.mjTRN_SITE,
            target=HAND_SITE,
            refsite="origin" if axis < 3 else "upright",
            gear=gear,
        )
        servo.set_to_position(kp=stiffness, kv=damping)
    # Three counters of the robot's contacts: all, those with the obstacle, and those with itself.
    # An object that rests on the counter is in none of them.
    whole = mujoco.mjtObj.mjOBJ_XBODY
    for other in (None, OBSTACLE_BODY, "robot0_link0"):
        spec.add_sensor(
            type=mujoco.mjtSensor.mjSENS_CONTACT,
            intprm=[1, 0, 1],
            objtype=whole,
            objname="robot0_link0",
            **({"reftype": whole, "refname": other} if other else {}),
        )
    return spec.compile()
