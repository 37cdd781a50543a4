"""Small files written from the formats' specifications. NTU's licence forbids sharing real ones."""

import json

import numpy as np

from basar_kinematics import Skeleton

BVH = """HIERARCHY
ROOT Hips
{
  OFFSET 0 9 0
  CHANNELS 6 Xposition Yposition Zposition Zrotation Xrotation Yrotation
  JOINT Upper Body
  {
    OFFSET 0 5 1
    CHANNELS 3 Zrotation Xrotation Yrotation
    End Site
    {
      OFFSET 0 2 0
    }
  }
}
MOTION
Frames: 2
Frame Time: 0.04
1 2 3 10 20 30 0 0 0
1 2 4 15 20 30 5 5 5
"""

ASF = """# comment
:units
  length 0.5
  angle deg
:root
  order TX TY TZ RX RY RZ
  axis XYZ
  position 0 0 0
  orientation 0 0 0
:bonedata
  begin
    name spine
    direction 0 1 0
    length 4
    axis 0 0 0 XYZ
  end
  begin
    name arm
    direction 1 0 0
    length 3
    axis 0 20 -90 XYZ
    dof rx
    limits (-10.0 170.0)
  end
:hierarchy
  begin
    root spine
    spine arm
  end
"""

AMC = """# comment
:FULLY-SPECIFIED
:DEGREES
1
root 1 2 3 10 20 30
arm 45
2
root 1 2 4 15 20 30
arm 50
"""


def moving(parents, clips=6, frames=16, seed=0):
    """Clips `(clips, frames, joints, 3)` whose bones turn smoothly and keep their lengths."""
    rng, joints = np.random.default_rng(seed), len(parents)
    phase = np.linspace(0, 3, frames)[:, None, None] + rng.uniform(0, 6, (clips, 1, joints, 3))
    bones = rng.normal(size=(joints, 3)) + 0.4 * np.sin(phase)
    bones *= 0.2 / np.linalg.norm(bones, axis=-1, keepdims=True)
    return (Skeleton(parents).ancestry @ bones + [1, 1, 3]).astype("f4")


def in_image(x, scale):
    """The clips as a camera sees them: x, y and a confidence."""
    scores = np.random.default_rng(0).uniform(0.6, 1, x.shape[:-1])
    return np.concatenate([x[..., :2] * scale, scores[..., None]], -1).astype("f4")


def everything(data):
    return data.take(np.arange(len(data)))


def skeleton_text(frames):
    """`frames` is a list of each frame's bodies, each `(25, 3)`, or a dict of them by ID."""
    lines = [str(len(frames))]
    for bodies in frames:
        lines.append(str(len(bodies)))
        for number, body in bodies.items() if isinstance(bodies, dict) else enumerate(bodies):
            lines += [f"7205759403793110{number} 0 1 1 1 1 0 0.02 0.05 2", "25"]
            lines += [
                f"{x:.7g} {y:.7g} {z:.7g} 277 191 1036 519 -0.2 0.05 0.96 -0.1 2"
                for x, y, z in body
            ]
    return "\n".join(lines) + "\n"


def kinetics_text(frames, label):
    """`frames` is a list of each frame's people, each `(18, 3)`."""
    data = [
        {
            "frame_index": index,
            "skeleton": [
                {"pose": p[:, :2].ravel().tolist(), "score": p[:, 2].tolist()} for p in people
            ],
        }
        for index, people in enumerate(frames)
    ]
    return json.dumps({"data": data, "label_index": label}, indent=1)


def openpose_text(people):
    """One frame's people, each `(joints, 3)`."""
    listed = [{"person_id": [-1], "pose_keypoints_2d": p.ravel().tolist()} for p in people]
    return json.dumps({"version": 1.3, "people": listed}, indent=1)


def ucla_text(x, label):
    return json.dumps({"skeletons": x.tolist(), "label": label}, indent=1)


_rng = np.random.default_rng(0)
TEXTS = {
    "bvh": {"a.bvh": BVH},
    "amc": {"a.asf": ASF, "a.amc": AMC},
    "skeleton": {"S001C002P003R002A013.skeleton": skeleton_text(_rng.random((2, 1, 25, 3)))},
    "json": {"a.json": kinetics_text(_rng.random((2, 1, 18, 3)), 3)},
    "openpose": {"a_000000000000_keypoints.json": openpose_text(_rng.random((1, 25, 3)))},
    "ucla": {"a01_s01_e00_v01.json": ucla_text(_rng.random((2, 20, 3)), 1)},
}
