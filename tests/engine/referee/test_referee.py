"""The referee, phase by phase, on scalars."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from basar_jax.referee import ledger as referee
from basar_jax.referee.ledger import FIRST_WIDE, MARGINS, NO_MARGIN, Draw, Phase, Status
from basar_jax.referee.rules import Rules
from basar_jax.referee.vote import LEAST_VOTES, STEADY_VOTES, Vote

RULES = Rules(jnp.int32(1000), jnp.int32(11))
CLEAN, SEED, SEARCH, AUDIT, CONFIRM, DONE = Phase
INF = np.inf


def ledger(**fields):
    blank = referee.open_ledger(*map(jnp.asarray, (0, -1, True, False, 0)))
    return blank._replace(**{k: jnp.asarray(v, getattr(blank, k).dtype) for k, v in fields.items()})


@jax.jit
def answer(ledger, met, admissible, seeded):
    distance = jnp.float32(2)
    draw = Draw(met * 1, met, admissible, referee.improves(ledger, distance), distance)
    return referee.record(RULES, ledger, draw, seeded, jnp.array(False))


def assert_fields(ledger, expected):
    assert {name: getattr(ledger, name).item() for name in expected} == pytest.approx(expected)


# Answers are y for fooled, n for not, and x for fooled by a motion that is not valid.
TRANSITIONS = [
    ({}, "n", {"phase": SEARCH, "queries": 1}),
    ({}, "yyyy", {"phase": CLEAN}),
    ({}, "yyyyy", {"phase": DONE, "status": Status.MISCLASSIFIED, "answer": 1}),
    ({}, "ynn", {"phase": SEARCH, "random": True, "clean_answer": 0}),
    ({"random": True}, "y" * 10, {"phase": CLEAN}),
    ({"random": True}, "y" * 11, {"status": Status.MISCLASSIFIED}),
    ({"phase": SEED}, "yyyyy", {"phase": SEARCH, "best": 2, "confirmed": 2, "checked": True}),
    ({"phase": SEED}, "n", {"phase": SEARCH, "best": INF}),
    ({"phase": SEED}, "x", {"phase": SEARCH, "best": INF}),
    ({"phase": SEARCH, "checked": True}, "y", {"best": 2, "confirmed": INF, "checked": False}),
    ({"phase": SEARCH}, "x", {"best": INF}),
    ({"phase": SEARCH, "best": 1}, "y", {"best": 1}),
    ({"phase": SEARCH, "random": True}, "yyyn", {"best": INF}),
    ({"phase": SEARCH, "random": True}, "yyyy", {"best": 2}),
    ({"phase": AUDIT}, "y", {"phase": SEARCH}),
    ({"phase": AUDIT}, "n", {"phase": CONFIRM, "margin": 0, "random": False}),
    ({"phase": CONFIRM}, "yyyyy", {"phase": SEARCH, "confirmed": 2, "rate": 1, "checked": True}),
    ({"phase": CONFIRM, "confirmed": 1}, "yyyyy", {"confirmed": 1}),
    ({"phase": CONFIRM}, "n", {"phase": CONFIRM, "margin": NO_MARGIN}),
    ({"phase": CONFIRM}, "xyyyyy", {"margin": NO_MARGIN, "confirmed": 2}),
    ({"phase": CONFIRM, "random": True, "margin": 2}, "nn", {"margin": 3, "confirmed": INF}),
    ({"phase": CONFIRM, "random": True, "margin": 2}, "n" + "y" * 14, {"rate": 14 / 15}),
    ({"phase": CONFIRM, "random": True, "margin": 2, "queries": 970}, "nn", {"margin": 6}),
    ({"phase": CONFIRM, "random": True, "margin": 13}, "nn", {"phase": SEARCH, "checked": True}),
    ({"phase": DONE}, "y", {"queries": 0, "best": INF}),
]


@pytest.mark.parametrize(("before", "answers", "after"), TRANSITIONS)
def test_transitions(before, answers, after):
    now = ledger(**before)
    for letter in answers:
        now, _, _ = answer(now, letter != "n", letter != "x", False)
    assert_fields(now, after)


def test_a_seeded_clip_tries_its_seed_first():
    assert answer(ledger(), False, True, True)[0].phase == SEED


@pytest.mark.parametrize(
    ("margin", "answers", "random"),
    [(0, "yn", True), (0, "n", False), (NO_MARGIN, "yn", False), (FIRST_WIDE, "n", True)],
)
def test_only_what_rounding_cannot_explain_is_randomness(margin, answers, random):
    now = ledger(phase=CONFIRM, margin=margin)
    for letter in answers:
        now, _, shown = answer(now, letter == "y", True, False)
    assert shown == random


@pytest.mark.parametrize(("queries", "best"), [(20, INF), (500, 2)])
def test_randomness_that_shows_early_discards_the_best_motion(queries, best):
    now, again = referee.learn_randomness(RULES, ledger(phase=CONFIRM, queries=queries, best=2))
    assert_fields(now, {"phase": SEARCH, "random": True, "best": best})
    assert again == (best == INF)


SCHEDULE = [
    ({"queries": 17, "best": 2}, {"phase": SEARCH}),
    ({"queries": 16, "best": 2}, {"phase": AUDIT}),
    ({"queries": 16}, {"phase": SEARCH}),
    ({"queries": 868, "best": 2}, {"phase": CONFIRM, "margin": 0}),
    ({"queries": 900, "best": 2, "rehearsed": True}, {"phase": SEARCH}),
    ({"queries": 994, "best": 2, "rehearsed": True}, {"phase": CONFIRM}),
    ({"queries": 868, "best": 2, "random": True}, {"phase": CONFIRM, "margin": FIRST_WIDE}),
    ({"queries": 994}, {"phase": DONE, "status": Status.NO_START}),
    ({"queries": 994, "best": 2, "checked": True}, {"phase": DONE, "status": Status.UNCONFIRMED}),
    ({"queries": 1000, "best": 2, "confirmed": 3}, {"phase": DONE, "status": Status.FOOLED}),
    ({"queries": 30, "best": 0.9}, {"phase": CONFIRM}),
    ({"queries": 30, "best": 0.9, "confirmed": 0.95, "checked": True}, {"phase": DONE}),
]


@pytest.mark.parametrize(("before", "after"), SCHEDULE)
def test_schedule_within_a_radius_of_1(before, after):
    now = jax.jit(referee.schedule)(RULES, ledger(phase=SEARCH, **before), 1.0, False)
    assert_fields(now, after)


def chance_of_winning(rate):
    yes, no = np.mgrid[:100, :100]
    won, lost = map(np.asarray, Vote(yes, no).sequential(LEAST_VOTES))

    @cache
    def chance(y, n):
        if won[y, n] or lost[y, n]:
            return float(won[y, n])
        return rate * chance(y + 1, n) + (1 - rate) * chance(y, n + 1)

    return chance(0, 0)


def test_a_motion_that_fools_half_of_the_time_wins_some_vote_with_a_chance_under_5_percent():
    assert len(MARGINS) * chance_of_winning(0.5) < 0.05
    assert stats.binomtest(STEADY_VOTES, STEADY_VOTES, alternative="greater").pvalue < 0.05
    assert chance_of_winning(0.95) > 0.95
