"""The Guided Manifold Walk: the paper's Algorithm 1 as a flat state machine."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from basar_jax.attacks.base import Attack, Motion, Reply, norm
from basar_jax.goal import Clip, Starts, start_motion
from basar_jax.metrics import frame_count
from basar_jax.routines import aimed_probing, joint_weights, random_exploration
from basar_kinematics import decode, encode
from basar_kinematics.projection import projecting_move

START, FIRST_PROBE, EXPLORE, PROBE, PROJECT, BLEND, HOLD = range(7)

SMALLEST_STEP = 1e-10
FIRST_BETA, FIRST_SHRINK = 0.95, 0.9
LAMBDA_GROW, LAMBDA_SHRINK = 1.5, 0.9
BETA_GROW, BETA_SHRINK, MAX_BETA = 2.0, 0.5, 0.9
BLEND_SHRINK, MAX_BLENDS = 0.5, 3


class Walk(NamedTuple):
    """Where Algorithm 1 stands.

    Attributes:
        current: The adversarial sample x′.
        trial: The motion being asked about.
        tries: Failed starts so far, or failed blends in this iteration.
        draws: Random explorations so far. The n-th uses `fold_in(key, n)`.
    """

    phase: Int[Array, ""]
    current: Motion
    trial: Motion
    lam: Float[Array, ""]
    beta: Float[Array, ""]
    iteration: Int[Array, ""]
    tries: Int[Array, ""]
    draws: Int[Array, ""]
    key: PRNGKeyArray
    pending: Bool[Array, ""]
    done: Bool[Array, ""]


class GMW(Attack):
    """The Guided Manifold Walk of the BASAR paper.

    Attributes:
        project: Project in every iteration, or never.
        iterations: K, the most iterations. By default the query budget alone ends the walk.
        epsilon: ε. The walk stops once the distance l falls below it.
        max_lambda: The cap on λ, and its first value.
        trunk_weight: W on the trunk's joints; it is 1 on the others.
        weights: W for every joint, instead.
        w: The weight of acceleration in Eq. 6.
    """

    project: bool = True
    start: str = "nearest"
    iterations: int | None = None
    epsilon: float = 0.0
    max_lambda: float = 0.05
    trunk_weight: float = 0.5
    weights: tuple[float, ...] | None = None
    w: float = 1.0

    def init(self, problem: Clip, key: PRNGKeyArray) -> Walk:
        zero, original = jnp.int32(0), problem.body.original
        lam, beta = jnp.float32(self.max_lambda), jnp.float32(FIRST_BETA)
        pending, done = jnp.array(True), problem.usable == 0
        return Walk(
            jnp.int32(START), original, original, lam, beta, zero, zero, zero, key, pending, done
        )

    def work(self, problem: Clip, state: Walk, starts: Starts) -> Walk:
        """Load a start, or project. The first probes are projected too, to begin valid."""
        start, _ = start_motion(problem, starts, state.tries)
        trial = jnp.select(
            [state.phase == START, state.phase == FIRST_PROBE], [start, state.trial], state.current
        )
        if self.project:
            body = problem.body
            move = jnp.where(
                state.phase == HOLD, encode(body, trial), projecting_move(body, trial, self.w)
            )
            trial = decode(body, move)
        return state._replace(trial=trial, pending=jnp.array(False))

    def hold(self, state: Walk, motion: Motion) -> Walk:
        return state._replace(phase=jnp.int32(HOLD), current=motion, pending=jnp.array(True))

    def ask(self, problem: Clip, state: Walk) -> Motion:
        return state.trial

    def offers(self, state: Walk) -> Bool[Array, ""]:
        return (state.phase <= FIRST_PROBE) | (state.phase == PROJECT) | (not self.project)

    def tell(self, problem: Clip, state: Walk, reply: Reply) -> Walk:
        body, fooled = problem.body, reply.fooled
        starting, first, exploring, probing = (state.phase == p for p in range(PROJECT))
        projecting = state.phase >= PROJECT
        current = jnp.where(fooled, state.trial, state.current)

        lam = jnp.minimum(
            state.lam * jnp.where(fooled, LAMBDA_GROW, LAMBDA_SHRINK), self.max_lambda
        )
        lam = jnp.where(exploring, lam, state.lam)
        beta = jnp.minimum(state.beta * jnp.where(fooled, BETA_GROW, BETA_SHRINK), MAX_BETA)
        beta = jnp.where(probing, beta, state.beta * jnp.where(first & ~fooled, FIRST_SHRINK, 1))
        tries = jnp.where((starting | projecting) & ~fooled, state.tries + 1, 0)

        # Blends converge on x′, which is known to be adversarial, so a few are enough.
        ended = projecting & (fooled | (tries > MAX_BLENDS)) if self.project else probing & fooled
        iteration = state.iteration + ended
        phase = jnp.select(
            [ended, fooled, projecting], [EXPLORE, state.phase + 1, BLEND], state.phase
        )
        done = (
            (jnp.minimum(lam, beta) < SMALLEST_STEP)
            | (starting & (tries >= problem.usable))
            | (ended & (norm(current - body.original) < self.epsilon * frame_count(body)))
        )
        if self.iterations is not None:
            done |= (phase == EXPLORE) & (iteration >= self.iterations)

        key = jax.random.fold_in(state.key, state.draws)
        explored = random_exploration(key, current, body.original, lam, self._w(problem), body.mask)
        blending = phase == BLEND
        aim = jnp.where(blending, state.trial, body.original)
        probed = aimed_probing(current, aim, jnp.where(blending, BLEND_SHRINK, beta))
        return Walk(
            phase=phase,
            current=current,
            trial=jnp.where(phase == EXPLORE, explored, probed),
            lam=lam,
            beta=beta,
            iteration=iteration,
            tries=jnp.where(ended, 0, tries),
            draws=state.draws + (phase == EXPLORE),
            key=state.key,
            pending=(phase == START) | (phase == PROJECT) | ((phase == FIRST_PROBE) & self.project),
            done=done,
        )

    def _w(self, problem: Clip) -> Float[Array, "joints"]:
        skeleton = problem.body.layout.skeleton
        if self.weights is None:
            return joint_weights(skeleton, self.trunk_weight)
        if len(self.weights) != len(skeleton):
            raise ValueError(f"{len(self.weights)} joint weights given for {len(skeleton)} joints")
        return jnp.array(self.weights, jnp.float32)
