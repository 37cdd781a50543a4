"""The Guided Manifold Walk: the paper's Algorithm 1 as a flat state machine.

Each iteration makes three moves from the adversarial sample x′. Each is repeated, smaller, until it
fools the victim:

    explore (Eq. 3)     x′ ← x′ + W·Δ, with Δ random, across x − x′, and of size λ‖x − x′‖
    probe (Eq. 4)       x′ ← x′ + β(x − x′)
    project (Eq. 5, 6)  x′ ← the nearest valid motion, or failing that a blend of the two
"""

import enum
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from basar_jax.attacks.base import Attack, Reply, Start, norm, setting
from basar_jax.attacks.paper.routines import aimed_probing, joint_weights, random_exploration
from basar_jax.attacks.start_stage import StartRule
from basar_jax.problem import Problem, Starts
from basar_jax.threat import Motion, frame_count
from basar_kinematics import project

SMALLEST_STEP = 1e-10
FIRST_BETA = 0.95  # β of the first aimed probe,
FIRST_SHRINK = 0.9  # which shrinks by this until that probe fools
LAMBDA_GROW = 1.5  # λ after a step that fools,
LAMBDA_SHRINK = 0.9  # and after one that does not
BETA_GROW = 2.0  # the same for β
BETA_SHRINK = 0.5
MAX_BETA = 0.9
BLEND_SHRINK = 0.5  # how far a projection that does not fool is blended back,
MAX_BLENDS = 3  # and how often


class Phase(enum.IntEnum):
    FIRST_PROBE = 0
    EXPLORE = 1
    PROBE = 2
    PROJECT = 3
    BLEND = 4


class Walk(NamedTuple):
    """Where Algorithm 1 stands.

    Attributes:
        current: The adversarial sample x′.
        trial: The motion being asked about.
        blends: Failed projections and blends in this iteration.
        draws: Random explorations so far. The n-th uses `fold_in(key, n)`.
        unprojected: Whether `trial` has yet to be projected.
    """

    phase: Int[Array, ""]
    current: Motion
    trial: Motion
    lam: Float[Array, ""]
    beta: Float[Array, ""]
    iteration: Int[Array, ""]
    blends: Int[Array, ""]
    draws: Int[Array, ""]
    key: PRNGKeyArray
    unprojected: Bool[Array, ""]
    done: Bool[Array, ""]


class GMW(Attack[Problem, Walk]):
    """The Guided Manifold Walk of the BASAR paper. Without `project`, it never projects."""

    iterations: int | None = setting(None, "K, the most iterations.", low=1)
    epsilon: float = setting(0.0, "ε: stop once l is below this.", low=0)
    max_lambda: float = setting(0.05, "The cap on λ, and its first value.", low=0)
    trunk_weight: float = setting(0.5, "W on the trunk's joints; it is 1 on the others.", low=0)
    weights: tuple[float, ...] | None = setting(None, "W for each joint, instead.", low=0)
    w: float = setting(1.0, "The weight of acceleration in Eq. 6.", low=0, high=1000)
    start_rule: ClassVar[StartRule] = StartRule(candidates=1, precision=1)

    @property
    def crops(self) -> bool:  # type: ignore[override]
        return self.weights is None

    def init(self, setup: Problem, key: PRNGKeyArray, start: Start) -> Walk:
        # A walk that goes on from an earlier one is at the boundary already.
        going_on = setup.spent > 0
        beta = jnp.float32(FIRST_BETA)
        probed = aimed_probing(start.motion, setup.body.original, beta)
        return Walk(
            phase=jnp.int32(jnp.where(going_on, Phase.EXPLORE, Phase.FIRST_PROBE)),
            current=start.motion,
            trial=jnp.where(going_on, start.motion, probed),
            lam=jnp.float32(self.max_lambda),
            beta=beta,
            iteration=jnp.int32(0),
            blends=jnp.int32(0),
            draws=jnp.int32(0),
            key=key,
            unprojected=~going_on & self.project,  # the first probes too, so as to begin valid
            done=jnp.array(False),
        )

    def stale(self, state: Walk) -> Bool[Array, ""]:
        return state.unprojected

    def refresh(self, setup: Problem, state: Walk, starts: Starts) -> Walk:
        if not self.project:
            return state
        trial = project(setup.body, state.trial, self.w)
        return state._replace(trial=trial, unprojected=jnp.array(False))

    def ask(self, setup: Problem, state: Walk) -> Motion:
        return state.trial

    def offers(self, state: Walk) -> Bool[Array, ""]:
        return _is_projected(state.phase) | (not self.project)

    def finished(self, state: Walk) -> Bool[Array, ""]:
        return state.done

    def tell(self, setup: Problem, state: Walk, reply: Reply) -> Walk:
        body, fooled = setup.body, reply.fooled
        first, exploring, probing, projecting, blending = (state.phase == p for p in Phase)
        projecting |= blending
        current = jnp.where(fooled, state.trial, state.current)

        lam = state.lam * jnp.where(fooled, LAMBDA_GROW, LAMBDA_SHRINK)
        lam = jnp.where(exploring, jnp.minimum(lam, self.max_lambda), state.lam)
        beta = jnp.minimum(state.beta * jnp.where(fooled, BETA_GROW, BETA_SHRINK), MAX_BETA)
        beta = jnp.where(probing, beta, state.beta * jnp.where(first & ~fooled, FIRST_SHRINK, 1))
        blends = jnp.where(projecting & ~fooled, state.blends + 1, 0)

        # Blends converge on x′, which is known to be adversarial, so a few are enough.
        ended = projecting & (fooled | (blends > MAX_BLENDS)) if self.project else probing & fooled
        iteration = state.iteration + ended
        phase = jnp.select(
            [ended | (first & fooled), exploring & fooled, probing & fooled, projecting],
            [Phase.EXPLORE, Phase.PROBE, Phase.PROJECT, Phase.BLEND],
            state.phase,
        )
        done = jnp.minimum(lam, beta) < SMALLEST_STEP
        done |= ended & (norm(current - body.original) < self.epsilon * frame_count(body))
        if self.iterations is not None:
            done |= (phase == Phase.EXPLORE) & (iteration >= self.iterations)

        key = jax.random.fold_in(state.key, state.draws)
        explored = random_exploration(key, current, body.original, lam, self._w(setup), body.mask)
        aim = jnp.where(phase == Phase.BLEND, state.trial, body.original)
        share = jnp.select([phase == Phase.BLEND, phase == Phase.PROJECT], [BLEND_SHRINK, 0], beta)
        return Walk(
            phase=phase,
            current=current,
            trial=jnp.where(phase == Phase.EXPLORE, explored, aimed_probing(current, aim, share)),
            lam=lam,
            beta=beta,
            iteration=iteration,
            blends=jnp.where(ended, 0, blends),
            draws=state.draws + (phase == Phase.EXPLORE),
            key=state.key,
            unprojected=_is_projected(phase) & self.project,
            done=done,
        )

    def _w(self, problem: Problem) -> Float[Array, "joints"]:
        skeleton = problem.body.layout.skeleton
        if self.weights is None:
            return joint_weights(skeleton, self.trunk_weight)
        if len(self.weights) != len(skeleton):
            raise ValueError(f"{len(self.weights)} joint weights given for {len(skeleton)} joints")
        return jnp.array(self.weights, jnp.float32)


def _is_projected(phase: Int[Array, ""]) -> Bool[Array, ""]:
    return (phase == Phase.FIRST_PROBE) | (phase == Phase.PROJECT)
