"""The manifold projection of Eq. 5 and 6."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from basar_kinematics.manifold import Body
from basar_kinematics.moves import Motion, Vectors, decode, move_to, shifts_of
from basar_kinematics.nearest import nearest_directions
from basar_kinematics.pose import directions_of, split_bones, swings_of
from basar_kinematics.positions import move_on_positions
from basar_kinematics.rig import root_orientation
from basar_kinematics.solver import solve_angles
from basar_kinematics.vectors import conjugate, dot, exp_map, log_map, multiply, to_vectors

IK_STEPS = 1  # of Gauss-Newton, after the closed-form inverse kinematics


def project(body: Body, motion: Motion, w: float = 1.0) -> Motion:
    """The valid motion near `motion` whose accelerations follow the original's.

    Inverse kinematics gives angles, Eq. 6 smooths their change within the swing limits, and
    forward kinematics gives positions with the original's bone lengths in every frame. Where
    joint limits do not apply (in 2-D), Eq. 5 is solved on positions instead.

    Args:
        w: The weight of acceleration in Eq. 6.
    """
    return decode(body, projecting_move(body, motion, w))


def projecting_move(body: Body, motion: Motion, w: float) -> Vectors:
    """`project` as a move, before the bends are clamped."""
    if not body.layout.limited:
        return move_on_positions(body, motion, w)
    layout, rig, was, limits = body.layout, body.manifold.rig, body.angles, body.limits
    roots, frames = layout.skeleton.roots, len(motion)
    target = to_vectors(jnp.where(body.mask, motion, body.original), layout.dims)
    directions, lengths = split_bones(layout, target)
    directions = jnp.where(body.turns & (lengths > 0), directions, was.directions)
    directions = nearest_directions(layout, target, directions, was.lengths, body.turns, IK_STEPS)
    orientation = root_orientation(rig, directions)
    swings = swings_of(rig, orientation, directions)

    # The roots' turns and shifts are smoothed too, as changes from the original and unlimited.
    spin = multiply(conjugate(was.orientation), orientation)
    shifts = shifts_of(body, target - to_vectors(body.original, layout.dims))
    free = jnp.concatenate([jnp.stack(log_map(spin)), shifts[:, roots]])
    spins_smooth = steady(free[:3], jnp.ones_like(body.slides[roots]))
    there = steady(0 * free[:3], body.present[roots] | body.slides[roots])
    swings_smooth = steady(swings, was.swing_known) & steady(was.swings, was.swing_known)
    boxed = was.swing_known & ~layout.is_base[:, None]

    def columns(swing_part: Array, root_part: Array) -> Float[Array, "frames angles"]:
        parts = (swing_part, swings.shape[:2]), (root_part, free.shape[:2])
        rows = [
            jnp.broadcast_to(a, (*shape, a.shape[-1])).reshape(shape[0] * shape[1], -1)
            for a, shape in parts
        ]
        return jnp.concatenate(rows).T

    unlimited = jnp.full(frames, jnp.inf)
    solved = solve_angles(
        columns(swings, free),
        columns(was.swings, jnp.zeros(frames)),
        columns(jnp.where(boxed, limits.swing_low, -jnp.inf), -unlimited),
        columns(jnp.where(boxed, limits.swing_high, jnp.inf), unlimited),
        w,
        columns(swings_smooth, jnp.stack([spins_smooth & there] * 3 + [there] * 3)),
    ).T
    count = 2 * len(layout.skeleton)
    swings, free = solved[:count].reshape(swings.shape), solved[count:].reshape(free.shape)

    orientation = jnp.stack(multiply(was.orientation, exp_map(free[:3])))
    return move_to(body, directions_of(rig, orientation, swings), shifts.at[:, roots].set(free[3:]))


def steady(
    angles: Float[Array, "parts joints frames"], known: Bool[Array, "joints frames"]
) -> Bool[Array, "joints inner"]:
    """The second differences that mean something: known, and with no jump across the antipode."""
    step = jnp.diff(angles, axis=-1)
    joined = known[:, 1:] & known[:, :-1] & (dot(step, step) < jnp.pi**2)
    return joined[:, 1:] & joined[:, :-1]
