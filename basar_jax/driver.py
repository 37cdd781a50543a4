"""The driver: it runs one attack on a batch of clips, one query per clip and step."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from basar_jax import referee
from basar_jax.attacks.base import Attack, Motion, Reply, norm
from basar_jax.goal import UNTARGETED, Clip, Goal, Starts, pose_problem
from basar_jax.metrics import Metrics, evaluate, frame_count
from basar_jax.referee import Ledger, Rules, Status
from basar_jax.subset import for_all, for_each, on_subset, select
from basar_jax.victim import Victim, VictimError, call, chunk_of, predict, read_labels
from basar_kinematics import Manifold, bind, on_manifold

Motions = Float[Array, "clips frames joints channels"]


class Result(NamedTuple):
    """The outcome for each clip. Without `success`, `adversarial` is the original.

    Attributes:
        adversarial_label: What the victim said about exactly that array.
        status: A `Status` number.
        queries: Every row that the victim was shown for the clip.
        unsteady: Whether the victim's answers changed, so that results were put to a vote.
        curve: The best l after each of `curve_queries`; infinite before the first success.
        surrogate_success: For a transfer attack, whether its motion fooled the stand-in.
    """

    adversarial: Motions
    adversarial_label: Int[Array, "clips"]
    success: Bool[Array, "clips"]
    status: Int[Array, "clips"]
    queries: Int[Array, "clips"]
    unsteady: Bool[Array, "clips"]
    metrics: Metrics
    curve: Float[Array, "clips points"]
    curve_queries: Int[Array, "clips points"]
    surrogate_success: Bool[Array, "clips"] | None


class Batch(NamedTuple):
    """The clips to attack. Those that are not `active` only fill the batch, and cost no query."""

    motions: Motions
    mask: Bool[Array, "clips frames joints channels"] | None
    goal: Goal
    keys: PRNGKeyArray
    active: Bool[Array, "clips"]
    unsteady: Bool[Array, "clips"]


class Job(eqx.Module):
    """What all clips of a search share."""

    method: Attack
    rules: Rules = eqx.field(static=True)
    manifold: Manifold
    starts: Starts


class Cases(NamedTuple):
    """What stays the same for each clip, batched. `problems` is what the attack prepared."""

    clips: Clip
    problems: Any
    keys: PRNGKeyArray


class Search(NamedTuple):
    """All that changes during a search, batched: the attack's states and the referee's ledgers."""

    states: Any
    ledgers: Ledger

    @property
    def live(self) -> Bool[Array, "clips"]:
        return self.ledgers.phase != referee.DONE


def begin(job: Job, batch: Batch) -> tuple[Cases, Search]:
    method, starts = job.method, job.starts

    def one(row: Batch) -> tuple[Cases, Search]:
        start_key, key = jax.random.split(row.keys)
        body = bind(job.manifold, row.motions, row.mask)
        clip = pose_problem(body, row.goal, starts, start_key, method.start == "nearest")
        problem = _single(method.prepare(clip, starts, job.rules.search_budget))
        ledger = referee.open_ledger(job.rules, row.motions, row.goal, row.active, row.unsteady)
        return Cases(clip, problem, key), Search(method.init(problem, key), ledger)

    return for_all(one, batch)


def propose(job: Job, cases: Cases, search: Search) -> tuple[Search, Motions]:
    """The motion that each clip puts to the victim next."""
    method, (states, ledgers) = job.method, search

    def work(problem: Any, state: Any) -> Any:
        return _single(method.work(problem, state, job.starts))

    widened = jax.vmap(referee.with_margin)(ledgers, cases.clips.body.original)
    confirming, working = ledgers.phase == referee.CONFIRM, ledgers.phase == referee.SEARCH
    if method.project:
        new_vote = confirming & (ledgers.yes + ledgers.no == 0)
        states = select(new_vote, jax.vmap(method.hold)(states, widened), states)
        working |= new_vote
    states = for_each(work, working & states.pending, cases.problems, states)
    proposals = _single(jax.vmap(method.ask)(cases.problems, states))
    proposals = proposals if method.project else select(confirming, widened, proposals)
    return Search(states, ledgers), jax.vmap(referee.question)(ledgers, proposals)


def absorb(
    job: Job,
    cases: Cases,
    search: Search,
    motions: Motions,
    labels: Int[Array, "clips"],
    margins: Float[Array, "clips"] | None = None,
    gradients: Motions | None = None,
) -> Search:
    """Take in the victim's answers."""
    method, rules, (states, ledgers) = job.method, job.rules, search
    bodies, goal = cases.clips.body, cases.clips.goal
    distances = jax.vmap(norm)(motions - bodies.original)
    counts = jax.vmap(method.offers)(states) & (distances < ledgers.distance)
    valid = jnp.isfinite(distances)
    if method.project:
        matters = ((ledgers.phase == referee.SEARCH) & counts) | (ledgers.phase == referee.CONFIRM)
        check = matters & goal.met(labels)
        valid = for_each(lambda given, _: on_manifold(*given), check, (bodies, motions), valid)
    ledgers, ruling = jax.vmap(lambda *a: referee.record(rules, *a))(
        ledgers, goal, motions, distances, labels, counts, valid
    )
    replies = Reply(motions, ruling.fooled, margins, gradients)
    states = select(ruling.decided, jax.vmap(method.tell)(cases.problems, states, replies), states)
    states = select(ruling.restart, jax.vmap(method.init)(cases.problems, cases.keys), states)
    ledgers = jax.vmap(lambda *a: referee.schedule(rules, *a))(ledgers, states.done)
    return _single(Search(states, ledgers))


def step(job: Job, victim: Victim, chunk: int | None, cases: Cases, search: Search) -> Search:
    """One query for every live clip. The victim stays outside `vmap`."""
    search, motions = propose(job, cases, search)
    if job.method.white_box:
        answers = _differentiate(victim, motions, cases.clips.goal, search.live, chunk)
        return absorb(job, cases, search, motions, *answers)
    return absorb(job, cases, search, motions, predict(victim, motions, search.live, chunk))


def finish(job: Job, cases: Cases, search: Search) -> Result:
    ledgers, bodies = search.ledgers, cases.clips.body
    success = ledgers.status == Status.FOOLED
    adversarial = select(success, ledgers.best, bodies.original)
    missed = ledgers.status == Status.NO_START
    answered = success | (ledgers.status == Status.MISCLASSIFIED)
    # An entry that the result cannot back (it won no vote, or gained a margin) is not reported.
    floor = jnp.where(success, ledgers.distance, jnp.inf)[:, None]
    return Result(
        adversarial=adversarial,
        adversarial_label=jnp.where(answered, ledgers.answer, cases.clips.goal.label),
        success=success,
        status=jnp.where(missed & job.method.transfers, Status.NO_TRANSFER, ledgers.status),
        queries=ledgers.queries,
        unsteady=ledgers.unsteady,
        metrics=for_all(lambda pair: evaluate(*pair), (bodies, adversarial)),
        curve=jnp.maximum(ledgers.curve, floor) / jax.vmap(frame_count)(bodies)[:, None],
        curve_queries=jnp.broadcast_to(job.rules.checkpoints, ledgers.curve.shape),
        surrogate_success=cases.problems.fools_surrogate if job.method.transfers else None,
    )


def _single(tree: Any) -> Any:
    """The engine works in 32 bits, also in a program that has switched on 64."""
    narrower = {"float64": jnp.float32, "int64": jnp.int32}
    return jax.tree.map(
        lambda a: a.astype(narrower[str(a.dtype)]) if str(a.dtype) in narrower else a, tree
    )


def _differentiate(
    victim: Victim, motions: Motions, goal: Goal, live: Bool[Array, "clips"], chunk: int | None
) -> tuple[Int[Array, "clips"], Float[Array, "clips"], Motions]:
    """Labels, with each clip's margin towards its goal and that margin's gradient."""

    def margins(rows: Motion, goal: Goal) -> tuple[Array, tuple[Array, Array]]:
        scores = call(victim, rows)
        labels = read_labels(scores, len(rows))
        if jnp.ndim(scores) != 2:
            raise VictimError("returned labels, but a white-box attack needs differentiable scores")
        untargeted = goal.target == UNTARGETED
        own = jnp.arange(scores.shape[1]) == jnp.where(untargeted, goal.label, goal.target)[:, None]
        lead = jnp.where(own, scores, 0).sum(1) - jnp.where(own, -jnp.inf, scores).max(1)
        margin = jnp.where(untargeted, -lead, lead).astype(rows.dtype)
        return margin.sum(), (labels, margin)

    def ask(given: tuple[Array, Goal], _: Any) -> tuple[Array, Array, Array]:
        gradients, (labels, margin) = jax.grad(margins, has_aux=True)(*given)
        return labels, margin, gradients

    empty = jnp.zeros(len(live), jnp.int32), jnp.zeros(len(live), motions.dtype), 0 * motions
    return on_subset(ask, live, (motions, goal), empty, chunk_of(victim, chunk))
