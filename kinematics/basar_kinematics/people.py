"""A manifold for some of its people."""

import dataclasses

import numpy as np

from basar_kinematics.manifold import Limits, Manifold
from basar_kinematics.rig import Rig
from basar_kinematics.skeleton import Skeleton


def first_people(manifold: Manifold, count: int) -> Manifold:
    """The manifold of the first people, whose joints must come before all others."""
    layout, rig, limits = manifold.layout, manifold.rig, manifold.limits
    joints = int(np.sum(layout.skeleton.person < count))
    bends = np.flatnonzero(layout.pairs[:, 0] < joints)
    fewer = dataclasses.replace(
        layout,
        skeleton=Skeleton(layout.skeleton.parents[:joints]),
        hollow=tuple(bone for bone in layout.hollow if bone < joints),
        base=tuple(bone for bone in layout.base if bone < joints),
    )
    return Manifold(
        rig=Rig(fewer, rig.axes[:, :count, :joints], rig.rest[:, :joints]),
        limits=Limits(
            swing_low=limits.swing_low[:, :joints],
            swing_high=limits.swing_high[:, :joints],
            bend_low=limits.bend_low[bends],
            bend_high=limits.bend_high[bends],
        ),
        bend_spread=manifold.bend_spread[bends],
    )
