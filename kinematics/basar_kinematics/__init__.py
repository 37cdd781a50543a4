"""Skeletons, kinematics, joint limits and the manifold of valid human motions."""

from basar_kinematics.coverage import loose_joints
from basar_kinematics.fitting import fit_manifold
from basar_kinematics.limit_files import limits_text, read_limits
from basar_kinematics.manifold import (
    ANGLE_TOLERANCE,
    LENGTH_TOLERANCE,
    Body,
    Limits,
    Manifold,
    bind,
    on_manifold,
)
from basar_kinematics.moves import decode, encode
from basar_kinematics.nearest import nearest_pose
from basar_kinematics.pose import Pose, forward_kinematics, inverse_kinematics
from basar_kinematics.projection import project
from basar_kinematics.resolution import require_resolution
from basar_kinematics.rig import Rig
from basar_kinematics.skeleton import Skeleton, bone_lengths
from basar_kinematics.solver import solve_angles

__all__ = [
    "ANGLE_TOLERANCE",
    "LENGTH_TOLERANCE",
    "Body",
    "Limits",
    "Manifold",
    "Pose",
    "Rig",
    "Skeleton",
    "bind",
    "bone_lengths",
    "decode",
    "encode",
    "fit_manifold",
    "forward_kinematics",
    "inverse_kinematics",
    "limits_text",
    "loose_joints",
    "nearest_pose",
    "on_manifold",
    "project",
    "read_limits",
    "require_resolution",
    "solve_angles",
]
