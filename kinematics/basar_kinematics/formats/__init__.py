"""Motion-capture files: BVH, and ASF with AMC."""

from basar_kinematics.formats.acclaim import read_amc, read_asf
from basar_kinematics.formats.bvh import read_bvh
from basar_kinematics.formats.bvh_writer import bvh_text
from basar_kinematics.formats.capture import Capture

__all__ = ["Capture", "bvh_text", "read_amc", "read_asf", "read_bvh"]
