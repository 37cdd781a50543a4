"""The skeletons of the public data sets, for one person."""

from typing import NamedTuple


class NamedSkeleton(NamedTuple):
    joints: tuple[str, ...]
    parents: tuple[int, ...]


def _tree(links: str) -> NamedSkeleton:
    """From words `joint:parent`, in the data set's order of joints."""
    joints, above = zip(*(link.split(":") for link in links.split()), strict=True)
    return NamedSkeleton(joints, tuple(joints.index(name) if name else -1 for name in above))


NTU = _tree("""
    spine_base:spine_middle spine_middle:spine_shoulder neck:spine_shoulder head:neck
    l_shoulder:spine_shoulder l_elbow:l_shoulder l_wrist:l_elbow l_hand:l_wrist
    r_shoulder:spine_shoulder r_elbow:r_shoulder r_wrist:r_elbow r_hand:r_wrist
    l_hip:spine_base l_knee:l_hip l_ankle:l_knee l_foot:l_ankle
    r_hip:spine_base r_knee:r_hip r_ankle:r_knee r_foot:r_ankle
    spine_shoulder: l_hand_tip:l_thumb l_thumb:l_hand r_hand_tip:r_thumb r_thumb:r_hand
""")
"""Kinect v2, as ST-GCN and MS-G3D link it: the hand tips hang off the thumbs."""

OPENPOSE = _tree("""
    nose: neck:nose r_shoulder:neck r_elbow:r_shoulder r_wrist:r_elbow
    l_shoulder:neck l_elbow:l_shoulder l_wrist:l_elbow
    r_hip:r_shoulder r_knee:r_hip r_ankle:r_knee l_hip:l_shoulder l_knee:l_hip l_ankle:l_knee
    r_eye:nose l_eye:nose r_ear:r_eye l_ear:l_eye
""")
"""The 18 joints of Kinetics-skeleton."""

COCO = _tree("""
    nose: l_eye:nose r_eye:nose l_ear:l_eye r_ear:r_eye l_shoulder:nose r_shoulder:nose
    l_elbow:l_shoulder r_elbow:r_shoulder l_wrist:l_elbow r_wrist:r_elbow
    l_hip:l_shoulder r_hip:r_shoulder l_knee:l_hip r_knee:r_hip l_ankle:l_knee r_ankle:r_knee
""")
"""COCO's 17 key points. There is no neck, so the shoulders hang off the nose."""

BY_SIZE = {len(skeleton.joints): skeleton for skeleton in (NTU, OPENPOSE, COCO)}


def for_people(parents: tuple[int, ...], people: int) -> tuple[int, ...]:
    """The parents of a forest with one such tree for each person, one after another."""
    return tuple(p if p < 0 else p + m * len(parents) for m in range(people) for p in parents)
