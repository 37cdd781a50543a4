from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from basar_jax.answers import Access
from basar_jax.attacks import descent
from basar_jax.attacks.base import Attack, norm
from basar_jax.attacks.space import inner, make_space
from basar_jax.start_stage import StartRule
from basar_kinematics.vectors import to_vectors
from basar_kinematics.vectors import unit as unit3


class Setup(NamedTuple):
    space: Any
    inverse: Any
    extent: Any
    labels: Any


class State(NamedTuple):
    point: Any
    best: Any
    nearest: Any
    run: Any
    age: Any
    left: Any
    length: Any
    aim: Any
    rivals: Any
    history: Any
    final: Any
    key: Any
    gain: Any
    over: Any
    blocked: Any


class WhiteBox(Attack):
    restarts: int = 4
    hp: Any = None
    needs: ClassVar = Access.GRADIENTS
    distances: ClassVar = ("l2", "linf", "perceptual")
    start_rule: ClassVar = StartRule(0, 1)

    def prepare(self, problem, starts):
        space, body = make_space(problem), problem.body
        extent = norm(body.angles.lengths) * jnp.sqrt(len(body.layout.skeleton))
        metric = space.metric - (1 - self.hp["stiff"]) * space.stiffness
        return Setup(space, jnp.linalg.inv(metric), extent, starts.labels[problem.candidates])

    def init(self, setup, key, start):
        origin = jnp.zeros_like(setup.space.body.angles.directions)
        z = jnp.int32(0)
        return State(origin, origin, jnp.float32(jnp.inf), z, z, start.queries, z, z - 1, jnp.zeros(8, jnp.int32), jnp.full(64, jnp.inf), jnp.array(False), key, origin, jnp.float32(.01), origin)

    def stale(self, state):
        return state.age >= state.length

    def refresh(self, setup, state, starts):
        hp, space = self.hp, setup.space
        kind, number, scale, aimed, length = hp["plan"][state.run]
        final = (state.left < length + hp["final"])
        number = number.astype(jnp.int32) % jnp.maximum(space.problem.usable, 1)
        start = space.encode(*space.problem.candidate(starts, number))
        size = lambda p: jnp.sqrt(inner(p, space.apply_metric(p)))
        noise = space.tangent(descent.mix(jnp.linalg.cholesky(setup.inverse), jax.random.normal(jax.random.fold_in(state.key, state.run), start.shape)))
        unit = lambda p: p / (size(p) + 1e-30) * size(state.best)
        point = jnp.select([final | (kind == 6), kind == 0, kind == 1, kind == 2, kind == 3, kind == 4, kind == 5], [state.best, 0 * start, scale * start, scale * unit(start), scale * unit(noise), state.best + scale * unit(start), state.best + scale * unit(noise)])
        aim = jnp.select([final | (aimed == -1), aimed == -2], [-1, setup.labels[number]], state.rivals[aimed.astype(jnp.int32)])
        aim = jnp.where(space.problem.goal.met(aim), aim, -1)
        return state._replace(point=point, over=hp['over0'], blocked=0 * point, aim=aim, age=0, length=jnp.where(final, state.left, length).astype(jnp.int32), run=state.run + 1, final=final)

    def ask(self, setup, state):
        return setup.space.decode(state.point)

    def aim(self, setup, state):
        return state.aim

    def tell(self, setup, state, reply):
        space, hp = setup.space, self.hp
        point = space.encode(reply.motion)
        gradient = to_vectors(jnp.nan_to_num(reply.gradient) * space.body.mask, space.body.layout.dims)
        mom = hp['mom'] * (state.age > 0)
        gradient = mom * state.gain + (1 - mom) * gradient
        progress = state.age / state.length
        rate = jnp.where(state.final, hp["rate2"], hp["rate"]) * jnp.cos(jnp.pi / 2 * progress) ** hp["cos"]
        power = jnp.where(state.final, hp["p1"] * (hp["p2"] / hp["p1"]) ** progress, hp["p0"] * (hp["p1"] / hp["p0"]) ** progress)
        reach = jnp.maximum(hp["trust"] * jnp.sqrt(inner(point, space.apply_metric(point))), hp["first"] * setup.extent)
        over = jnp.clip(state.over * jnp.where(reply.fooled, hp["down"], hp["up"]), hp["over"], hp["overmax"])
        cut = state.point - point
        hit = jnp.sum(cut**2, 0) > (1e-3 * space.reach[:, None]) ** 2
        keep = jax.random.uniform(jax.random.fold_in(state.key, state.left), hit.shape) < hp["stick"]
        blocked = jnp.where(hit, unit3(cut) * hp["block"], state.blocked * keep)
        after = descent.step(space, setup.inverse, point, gradient, -reply.margin, rate, power, reach, hp | {"over": over}, blocked)
        # how far the boundary is along the ray, to first order
        pull = jnp.sum(reply.gradient * (reply.motion - space.body.original))
        near = (jnp.abs(reply.margin) < hp['near'] * pull) & ~reply.fooled
        distance = jnp.where(reply.fooled, reply.distance, jnp.where(near, reply.distance * (1 - 2 * reply.margin / pull), jnp.inf))
        better = distance < state.nearest
        scores = jnp.where(space.problem.goal.met(jnp.arange(len(reply.scores))), reply.scores, -jnp.inf)
        rivals = jnp.where((state.run == 1) & (state.age == 0), jnp.resize(jnp.argsort(-scores), 8), state.rivals)
        return state._replace(point=after, over=over, blocked=blocked, gain=gradient, best=jnp.where(better, point, state.best), nearest=jnp.minimum(distance, state.nearest), age=state.age + 1, left=state.left - 1, rivals=rivals, history=state.history.at[state.run - 1].min(distance))
