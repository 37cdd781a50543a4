"""The one table behind every figure: a row for each victim, threat, attack, seed, clip and target.

It is a dictionary of columns, under the names of `results.npz`. Every function here is pure.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from basar_experiments.report.runs import Run, grouped
from basar_experiments.running.summary import METRICS
from basar_jax.answers import Access

Attempts = dict[str, np.ndarray]

QUESTION = ("data", "split", "goal", "threat")
CASE = ("names", "target")
TERMS = (*QUESTION, "attack", "budget", "seed", "shard", *CASE)  # all but the victim
LEVELS = tuple(level.name.lower() for level in sorted(Access))
RESULTS = (
    *CASE,
    *METRICS,
    *("label", "clean_label", "adversarial_label", "status", "success"),
    *("distance", "body_size", "converged", "rate"),
)


def of_results(record: Mapping[str, Any], results: Mapping[str, np.ndarray]) -> Attempts:
    """One run's rows, with no names. A clip of its target class poses no question, and has none.

    Beside the results, `stop` is the radius within which a search stopped, or 0, and `shard` stands
    for the clips that were attacked together, where the attack lets them help each other.
    """
    names, batch = results["names"], record["settings"]["batch"]
    shards = [
        hashlib.sha256(repr(names[at : at + batch].tolist()).encode()).hexdigest()[:12]
        for at in range(0, len(names), batch)
    ]
    facts = {
        "access": record["attack"]["access"],
        "budget": record["settings"]["queries"],
        "seed": str(record["settings"]["seed"]),
        "shard": np.repeat(shards, batch)[: len(names)] if record["attack"]["pooled"] else "",
        "stop": float(min(record["threat"]["radius"] or [0])),
        "random": bool(record["unsteady"] or results["unsteady"].any()),
        "near_chance": record["near_chance"],
        "loose_joints": np.array(", ".join(record["loose_joints"]), object),
        "row": np.arange(len(names)),
    }
    table = {key: results[key] for key in RESULTS} | _spread(facts, len(names))
    return take(table, ~np.isin(table["status"], ("already_target", "skipped")))


def of_runs(runs: Sequence[Run]) -> Attempts:
    """Row `row` of `runs[run]` is each row's source. A copy of a run adds nothing."""
    parts = []
    for number, run in enumerate(runs):
        part = of_results(run.record, run.columns)
        names = {
            key: np.array(getattr(run, key), object) for key in (*QUESTION, "victim", "attack")
        }
        parts.append(part | _spread(names | {"run": number}, len(part["row"])))
    table = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    return take(table, _firsts(keys(table, "victim", *TERMS)))


def take(table: Attempts, rows: np.ndarray | list[int]) -> Attempts:
    return {key: column[rows] for key, column in table.items()}


def keys(table: Attempts, *columns: str) -> list[tuple[Any, ...]]:
    return list(zip(*(table[column].tolist() for column in columns), strict=True))


def split_by(table: Attempts, *columns: str) -> dict[tuple[Any, ...], Attempts]:
    own = keys(table, *columns)
    groups = grouped(range(len(own)), own.__getitem__)
    return {key: take(table, rows) for key, rows in groups.items()}


def by_victim(table: Attempts) -> dict[str, Attempts]:
    return {victim: own for (victim,), own in split_by(table, "victim").items()}


def by_level(table: Attempts) -> dict[str, Attempts]:
    """What an attacker with each level of access has: its own rows, and those of lower levels."""
    return {
        level: take(table, np.isin(table["access"], LEVELS[: number + 1]))
        for number, level in enumerate(LEVELS)
        if level in table["access"]
    }


def on_equal_terms(table: Attempts) -> Iterator[Attempts]:
    """Groups of victims, each with only the rows that all of the group have.

    There is one group unless some victims have no row in common.
    """
    groups: list[tuple[list[str], set[tuple[Any, ...]]]] = []
    for victim, own in by_victim(table).items():
        terms = set(keys(own, *TERMS))
        for victims, common in groups:
            if common & terms:
                victims.append(victim)
                common.intersection_update(terms)
                break
        else:
            groups.append(([victim], terms))
    for victims, common in groups:
        shared = np.array([terms in common for terms in keys(table, *TERMS)])
        yield take(table, shared & np.isin(table["victim"], victims))


def best(table: Attempts) -> Attempts:
    """The nearest result for each victim and case of one question, in the order of the cases."""
    nearest_first = take(table, np.argsort(table["distance"], kind="stable"))  # NaN comes last
    table = take(nearest_first, _firsts(keys(nearest_first, "victim", *CASE)))
    return take(table, np.lexsort((table["target"], table["names"], table["victim"])))


def gather(runs: Sequence[Run], table: Attempts, column: str) -> np.ndarray:
    """A column of `results.npz` that the table does not hold, for its rows."""
    return np.array([runs[run].columns[column][row] for run, row in keys(table, "run", "row")])


def _spread(facts: Mapping[str, Any], rows: int) -> Attempts:
    return {key: np.broadcast_to(value, rows) for key, value in facts.items()}


def _firsts(values: Sequence[tuple[Any, ...]]) -> list[int]:
    return [rows[0] for rows in grouped(range(len(values)), values.__getitem__).values()]
