"""Small files written from the formats' specifications. NTU's licence forbids sharing real ones."""

import json

import numpy as np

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


def skeleton_text(frames):
    """`frames` is a list of each frame's bodies, each `(25, 3)`."""
    lines = [str(len(frames))]
    for bodies in frames:
        lines.append(str(len(bodies)))
        for number, body in enumerate(bodies):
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


_rng = np.random.default_rng(0)
TEXTS = {
    "bvh": {"a.bvh": BVH},
    "amc": {"a.asf": ASF, "a.amc": AMC},
    "skeleton": {"S001C002P003R002A013.skeleton": skeleton_text(_rng.random((2, 1, 25, 3)))},
    "json": {"a.json": kinetics_text(_rng.random((2, 1, 18, 3)), 3)},
}
