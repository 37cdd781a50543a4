"""`perturb`: a few gradient steps within a radius, as adversarial training needs them.

With g the gradient of the log-odds of a wrong class, and H the distance's curvature (see
`attacks/curvature.py`), each step goes the way that gains the most for its distance:

    p ← p + s · H⁻¹g / ‖H⁻¹g‖,    then p ← p · min(1, radius / ‖p‖).
"""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from basar_jax import arguments
from basar_jax.attacks import WhiteBox
from basar_jax.attacks.base import finite
from basar_jax.attacks.curvature import linearised
from basar_jax.attacks.space import Point, Space, make_space, ratio
from basar_jax.attacks.whitebox.descent import SOLVERS
from basar_jax.batching import map_clips
from basar_jax.goal import Goal
from basar_jax.problem import Problem, Starts
from basar_jax.threat import Motion, Threat
from basar_jax.victim.answers import BEST_RIVAL, Access
from basar_jax.victim.asking import Query, ask, check_access
from basar_jax.victim.model import Function, Victim
from basar_kinematics import Manifold, bind, moves, on_manifold
from basar_kinematics.floor import planted_joints
from basar_kinematics.platforms import device_of, tracing_for
from basar_kinematics.vectors import to_vectors

Motions = Float[Array, "clips frames joints channels"]

PATH = 2.0  # the steps' lengths add up to this many radii, and none is under half of one
POWER = 12.0  # of the p-norm that stands in for `linf`
RETREATS = np.array([0.999, 0.97, 0.5], "f4")  # shares to try, until one is valid and near enough


def perturb(
    victim: Function,
    motions: Float[ArrayLike, "clips frames joints channels"],
    labels: Int[ArrayLike, "clips"],
    *,
    manifold: Manifold,
    radius: Float[ArrayLike, "#clips"] | float,
    steps: int = 10,
    project: bool = True,
    distance: str = "l2",
    target: Int[ArrayLike, "#clips"] | int | None = None,
    mask: Bool[ArrayLike, "..."] | None = None,
    fps: float | None = None,
    up: Float[ArrayLike, "3"] | Sequence[float] | None = None,
) -> Motions:
    """Motions within `radius` of these, on which the victim does worse. Pure, and jittable.

    Nothing is confirmed or counted, so it is for training: to measure a model, use `attack`. No
    gradient flows back through the result. The other arguments are those of `attack`.

    Args:
        victim: A differentiable function to scores, whose weights may be traced; or a
            `basar_victims.torch_victim`.
        radius: For all clips or for each, in the data's unit. It may be traced.
        steps: Each is one forward and one backward pass of the victim.
        project: Whether the motions stay on the manifold. If not, positions are free.
    """
    arguments.check_distance(WhiteBox, distance)
    victim = Victim.of(victim)
    check_access(victim, Access.GRADIENTS)
    if steps < 1:
        raise ValueError(f"steps must be 1 or more, not {steps}")
    if not isinstance(radius, jax.core.Tracer) and not np.all(np.asarray(radius) >= 0):
        raise ValueError(f"a radius must be 0 or more, not {radius}")
    clips = arguments.checked_clips("motions", manifold, motions, labels, mask)
    if distance != "perceptual":
        up = np.zeros(3)  # no other distance needs the floor
    threat = arguments.threat_of(manifold, motions, distance, project, None, fps, up)
    radii = jnp.broadcast_to(jnp.asarray(radius, jnp.float32), clips.labels.shape)
    with tracing_for(device_of(motions)):
        goal = arguments.goal_of(clips.labels, target)
        return _perturb(victim, clips, goal, manifold, threat, radii, steps)


@eqx.filter_jit
def _perturb(
    victim: Victim,
    clips: Starts,
    goal: Goal,
    manifold: Manifold,
    threat: Threat,
    radii: Float[Array, "clips"],
    steps: int,
) -> Motions:
    def prepare(given: tuple[Starts, Goal]) -> Space:
        clip, own = given
        body = bind(manifold, clip.motions, clip.mask)
        none = jnp.int32(0)
        planted = planted_joints(body, threat.up, threat.fps)
        unseeded = body.original, jnp.array(False), jnp.zeros(0, jnp.int32), none, none
        return make_space(Problem(body, own, threat, planted, *unseeded))

    spaces = map_clips(prepare, (clips, goal))
    everyone = jnp.ones(len(radii), bool)
    strides = radii * max(PATH / steps, 0.5)
    aim = jnp.full(len(radii), BEST_RIVAL)

    def step(_: Array, motions: Motions) -> Motions:
        answer = ask(victim, Query(motions, everyone, goal, aim), Access.GRADIENTS, soft=True)
        assert answer.gradient is not None
        gradient = jax.lax.stop_gradient(answer.gradient)
        return jax.vmap(_ascend)(spaces, motions, gradient, strides, radii)

    moved = jax.lax.fori_loop(0, steps, step, clips.motions)
    return jax.vmap(_admissible)(spaces, moved, radii)


def _ascend(space: Space, motion: Motion, gradient: Motion, stride: Array, radius: Array) -> Motion:
    body, distance = space.body, space.problem.threat.distance
    gradient = finite(gradient) * body.mask
    # Only its direction counts, and its square might underflow.
    gradient = to_vectors(ratio(gradient, jnp.abs(gradient).max()), body.layout.dims)
    point = space.encode(motion)  # so that it never runs past a limit
    local = linearised(space, point, jnp.float32(POWER))
    uphill = local.solve(local.pull(gradient), SOLVERS[distance].iterations)

    def size(point: Point) -> Float[Array, ""]:
        return space.problem.distance(moves.displace(body, space.shifts(point)))

    # At the stride's own size, a turn's chord is its arc.
    uphill *= ratio(stride, space.length(uphill))
    point += uphill * ratio(stride, size(uphill))
    return space.decode(point * jnp.minimum(1, ratio(radius, size(point))))


def _admissible(space: Space, motion: Motion, radius: Float[Array, ""]) -> Motion:
    """A limit can carry a motion a little past the radius, and on rare inputs is left unmet."""
    problem, body = space.problem, space.body
    within = jnp.minimum(1, ratio(radius, problem.distance(motion)))

    def attempt(kept: Motion, share: Array) -> tuple[Motion, None]:
        scaled = problem.threat.scale(body, motion, share * within)
        valid = on_manifold(body, scaled) if space.project else True
        return jnp.where(valid & (problem.distance(scaled) <= radius), scaled, kept), None

    kept, _ = jax.lax.scan(attempt, body.original, jnp.asarray(RETREATS), reverse=True)
    return kept.astype(jnp.float32)
