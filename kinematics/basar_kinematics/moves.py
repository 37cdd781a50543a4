"""Move a body along its manifold: turn bones, clamp them to the limits, rebuild the positions.

A *move* is `(3, joints, frames)`. At a bone it is a tangent to the bone's direction, in radians. At
a joint that slides (see `Body`) it is a shift, in the data's unit. Zero is the original clip.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from basar_kinematics.clamping import clamp
from basar_kinematics.manifold import Body
from basar_kinematics.pose import split_bones
from basar_kinematics.vectors import dot, halfway, log_map, mix, reject, to_vectors, turn

Vectors = Float[Array, "3 joints frames"]
Motion = Float[Array, "frames joints channels"]


def decode(body: Body, move: Vectors) -> Motion:
    """The motion that a move leads to, with the clip's bone lengths and within its limits."""
    directions = clamp(body, turn(body.angles.directions, move * body.turns))
    return displace(body, displacement(body, directions, move))


def encode(body: Body, motion: Motion, has: Bool[Array, "joints frames"] | None = None) -> Vectors:
    """The move that gives the body another motion's bone directions and centre.

    `has` says which joints that motion has, if it lacks any. The others do not move.
    """
    layout, tails = body.layout, body.layout.skeleton.tails
    present = body.present if has is None else body.present & has
    positions = to_vectors(motion, layout.dims)
    directions, lengths = split_bones(layout, positions)
    known = present & present[tails] & (lengths > 0)
    moved = (positions - to_vectors(body.original, layout.dims)) * present
    return move_to(
        body, jnp.where(known, directions, body.angles.directions), shifts_of(body, moved)
    )


def move_to(body: Body, directions: Vectors, shifts: Vectors) -> Vectors:
    """The move that leads to these bone directions and shifts."""
    was = body.angles.directions
    turned = jnp.stack(log_map(halfway(dot(directions, was), *reject(directions, was))))
    return jnp.where(body.turns, reject(turned, was), shifts)


def tangent(body: Body, vectors: Vectors) -> Vectors:
    """The part of `vectors` that is a move."""
    flat = (np.arange(3) < body.layout.dims)[:, None, None]
    return reject(vectors, body.angles.directions) * (flat & (body.turns | body.slides))


def shifts_of(body: Body, moved: Vectors) -> Vectors:
    """The shifts of the sliding joints, given how far each joint moved."""
    skeleton = body.layout.skeleton
    own = moved - jnp.take_along_axis(moved, body.leads[None], 1)
    return jnp.where(skeleton.is_root[:, None], _centres(body, moved), own) * body.slides


def displacement(body: Body, directions: Vectors, shifts: Vectors) -> Vectors:
    """How far each joint moves. Summing changes, not bones, keeps small moves exact."""
    skeleton, was = body.layout.skeleton, body.angles
    shifts = shifts * body.slides
    steps = jnp.where(body.turns, was.lengths * (directions - was.directions), shifts)
    moved = mix(body.paths, steps)
    return moved - _centres(body, moved) + _per_person(body, shifts[:, skeleton.roots])


def displace(body: Body, moved: Vectors) -> Motion:
    """The original with its movable entries moved. Frozen entries keep their bits."""
    dims, channels = body.layout.dims, body.original.shape[-1]
    change = jnp.pad(moved[:dims].T, ((0, 0), (0, 0), (0, channels - dims)))
    return jnp.where(body.mask, body.original + change, body.original)


def _centres(body: Body, moved: Vectors) -> Vectors:
    """At each joint, how far its person's centre moved."""
    skeleton = body.layout.skeleton
    return _per_person(body, mix(body.paths.T[skeleton.roots], moved * body.centre))


def _per_person(
    body: Body, values: Float[Array, "3 people frames"]
) -> Float[Array, "3 #joints frames"]:
    return values if values.shape[1] == 1 else values[:, body.layout.skeleton.person]
