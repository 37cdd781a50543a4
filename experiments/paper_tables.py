"""Print the tables of docs/paper.md from the runs of reproduce.sh: paper_tables.py OUT."""

import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from basar_experiments.analysis.estimates import estimate
from basar_experiments.report.runs import find_runs
from basar_experiments.runs.finished import Run
from basar_experiments.runs.summary import show

VICTIMS = {"stgcn": "ST-GCN", "msg3d": "MS-G3D", "sgn": "SGN"}
GOALS = {"untargeted": "untargeted", "random targets": "targeted"}
SEARCHES = ("gmw", "gmw --noproject", "boundary", "arc")
TRANSFERS = ("smart from hrnn", "smart from agcn", "mts")
METRICS = {"l": "l", "delta_a": "Δa", "delta_alpha": "Δα", "delta_b": "ΔB/B", "on_manifold": "OM"}

Cells = dict[tuple[str, str, str], Run]  # by goal, victim and attack


def main(folder: Path) -> None:
    runs, unfinished = find_runs(folder)
    if unfinished:
        sys.exit(f"{folder / unfinished[0]} is not finished")
    cells = {(run.goal, run.victim, run.attack): run for run in runs if not radius_of(run)}
    for goal, title in GOALS.items():
        header = "victim", "attack", "fooled", *METRICS.values()
        table(f"Searches, {title}", header, searches(cells, goal))
    table("Transfer (on the stand-in)", ("goal", "victim", *TRANSFERS), transfers(cells))
    table(
        "Transfer from HRNN by distance, untargeted", ("radius", *VICTIMS.values()), further(runs)
    )
    for goal, title in GOALS.items():
        table(f"Paired ratios, {title}", ("ratio", *VICTIMS.values()), ratios(cells, goal))
    table("Victims' l, paired", ("ratio", "goal", *SEARCHES), hardness(cells))


def searches(cells: Cells, goal: str) -> Iterator[list[str]]:
    for victim, attack in itertools.product(VICTIMS, SEARCHES):
        summary = cells[goal, victim, attack].record["summary"]
        figures = (show(name, summary[name]) for name in METRICS)
        yield [VICTIMS[victim], f"`{attack}`", fooled(summary), *figures]


def transfers(cells: Cells) -> Iterator[list[str]]:
    def cell(run: Run | None) -> str:
        if run is None:
            return ""
        summary = run.record["summary"]
        return f"{fooled(summary)} ({summary['surrogate_success_rate']:.0%})"

    for goal, victim in itertools.product(GOALS, VICTIMS):
        own = (cells.get((goal, victim, attack)) for attack in TRANSFERS)
        yield [GOALS[goal], VICTIMS[victim], *map(cell, own)]


def radius_of(run: Run) -> float:
    return min(run.record["settings"]["radius"] or [0])


def further(runs: Sequence[Run]) -> Iterator[list[str]]:
    found = {(radius_of(run), run.victim): run.record["summary"] for run in runs if radius_of(run)}
    for radius in sorted({radius for radius, _ in found}):
        yield [f"{radius:g}", *(fooled(found[radius, victim]) for victim in VICTIMS)]


def ratios(cells: Cells, goal: str) -> Iterator[list[str]]:
    for metric, above, below in (
        ("delta_alpha", "gmw", "gmw --noproject"),
        ("l", "gmw", "boundary"),
        ("delta_a", "gmw", "boundary"),
        ("delta_alpha", "gmw", "boundary"),
        *(("l", "arc", other) for other in SEARCHES if other != "arc"),
    ):
        pairs = ((cells[goal, victim, above], cells[goal, victim, below]) for victim in VICTIMS)
        yield [
            f"{METRICS[metric]}: `{above}` / `{below}`",
            *(ratio(*pair, metric) for pair in pairs),
        ]


def hardness(cells: Cells) -> Iterator[list[str]]:
    for other, goal in itertools.product(("stgcn", "msg3d"), GOALS):
        pairs = ((cells[goal, "sgn", attack], cells[goal, other, attack]) for attack in SEARCHES)
        yield [f"SGN / {VICTIMS[other]}", GOALS[goal], *(ratio(*pair, "l") for pair in pairs)]


def ratio(above: Run, below: Run, metric: str) -> str:
    """The geometric mean over the clips that both fooled, with its 95% bootstrap interval."""
    a, b = above.columns, below.columns
    assert np.array_equal(a["names"], b["names"])
    both = a["success"] & b["success"]
    logs = estimate(np.log(a[metric][both] / b[metric][both]), a["names"][both])
    return "{:.2f} [{:.2f}, {:.2f}]".format(*np.exp(logs))


def fooled(summary: dict) -> str:
    return f"{summary['statuses'].get('fooled', 0)}/{summary['attacked']}"


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
