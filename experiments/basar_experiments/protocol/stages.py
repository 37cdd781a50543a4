"""An assessment in three stages of ordinary runs, each of which resumes as any run does."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from basar_experiments.analysis.cautions import WARNINGS
from basar_experiments.files import write_arrays, write_json
from basar_experiments.messages import terminal
from basar_experiments.protocol import folder, standard
from basar_experiments.protocol.assessment import Assessed, Assessment
from basar_experiments.protocol.cost import cost
from basar_experiments.protocol.slopes import Examined, examine
from basar_experiments.runs import cluster, runner
from basar_experiments.runs.experiment import Experiment
from basar_experiments.runs.folder import ASSESSMENT, SEEDS, RunFolder
from basar_experiments.runs.settings import Options, Settings, Stage
from basar_experiments.runs.share import do_share

WHOLE = Options.shard  # the share of a process that does all the work


class Cell(NamedTuple):
    """One run: a victim, with these settings in place of its own."""

    victim: Experiment
    settings: Settings
    folder: RunFolder
    title: str

    @property
    def overtaken(self) -> bool:
        """Whether its folder has gone on to a later stage's budget."""
        record = self.folder.record()
        return bool(record) and record["settings"]["queries"] > self.settings.queries


def assess_all(
    given: Sequence[tuple[str, Experiment]],
    out: Path,
    access: str,
    options: Options,
    ray: str | None = None,
) -> Assessment | None:
    """Assess named victims, with at most this `access`. None if other shares have work left."""
    names, settings = folder.distinct(name for name, _ in given), given[0][1].settings
    victims = standard.on_the_same_clips([victim for _, victim in given])
    for victim in victims:  # bad input is refused before a folder is made
        victim.check()
    with _runs_on(ray, replace(options, expect_accuracy=None)) as run:
        examined = [_examine(*each, access, options) for each in zip(names, victims, strict=True)]
        folder.claim(out, settings, access, names)
        terminal.say(cost(victims[0], examined))
        entries: list[dict[str, Any]] = [
            {
                "name": name,
                "victim": victim.settings.victim,
                "results": f"{home}/results.npz",
                "runs": {level: f"{home}/{level}" for level in found.levels},
                "replays": {},
                "fault": found.fault,
            }
            for name, victim, home, found in zip(
                names, victims, folder.homes(names), examined, strict=True
            )
        ]
        run(first := list(_levels(out, victims, entries, 0)), options.shard)
        if not all(cell.folder.has_results for cell in first):
            return None
        run(list(_levels(out, victims, entries, 1)), WHOLE)
        run(_replays(out, victims, entries), WHOLE)

    assessed = [Assessed(entry["name"], out, entry) for entry in entries]
    assessment = Assessment(assessed, standard.record(), settings.radius or ())
    with RunFolder(out).lock():
        for own in assessed:
            write_arrays(out / own.entry["results"], own.results())
        write_json(out / ASSESSMENT, assessment.record(out))
    return assessment


def _examine(name: str, victim: Experiment, access: str, options: Options) -> Examined:
    found = examine(victim, access, options.expect_accuracy)
    terminal.say(
        f"{name}: {found.clean['clean_accuracy']:.1%} of {found.clean['clean_clips']} clean clips "
        f"right; to be attacked from {', '.join(found.levels)}"
    )
    if found.clean["near_chance"]:  # while there is time to stop
        terminal.warn(f"{name}: {WARNINGS['near_chance']}")
    return found


def _levels(
    out: Path, victims: Sequence[Experiment], entries: Sequence[dict[str, Any]], stage: int
) -> Iterator[Cell]:
    """Each level is a run of its own with no seeds, so that none borrows from another."""
    for victim, entry in zip(victims, entries, strict=True):
        for level, path in entry["runs"].items():
            queries = standard.BUDGETS[level][stage]
            settings = replace(victim.settings, attack=standard.ATTACKS[level], queries=queries)
            title = f"{entry['name']}, from {level}{', going on' if stage else ''}"
            yield Cell(victim, settings, RunFolder(out / path), title)


def _replays(
    out: Path, victims: Sequence[Experiment], entries: Sequence[dict[str, Any]]
) -> list[Cell]:
    """Runs for each victim and each other one with nearer motions. They are added to `entries`."""
    found = [Assessed(entry["name"], out, entry).results() for entry in entries]
    homes, cells = [Path(entry["results"]).parent for entry in entries], []
    for to, source in itertools.permutations(range(len(victims)), 2):
        theirs, entry, name = found[source], entries[to], entries[source]["name"]
        nearer = theirs["success"] & ~(found[to]["distance"] <= theirs["distance"])
        searches: dict[str, dict[str, Any]] = {
            "": {"attack": standard.ATTACKS["labels"], "queries": standard.REPLAY_QUERIES}
        }
        if found[to]["unsteady"].any() and "gradients" in entry["runs"]:
            searches["descending "] = {
                "attack": standard.ATTACKS["gradients"],
                "queries": standard.DESCENT_QUERIES,
                "own": (("restarts", 1),),
            }
        for kind, search in searches.items() if nearer.any() else ():
            path = homes[to] / f"{kind}replay of {homes[source].name}".replace(" ", "-")
            entry["replays"][f"{name}{', descending' if kind else ''}"] = path.as_posix()
            seeds = out / path / SEEDS
            with RunFolder(out / path).lock():
                if not seeds.exists():
                    columns = ("names", "adversarial", "success")
                    write_arrays(
                        seeds, {key: np.compress(nearer, theirs[key], 0) for key in columns}
                    )
            stage = Stage(str(seeds), spare_converged=True)
            settings = replace(victims[to].settings, stage=stage, **search)
            title = f"{entry['name']}, {kind}replay of {name}"
            cells.append(Cell(victims[to], settings, RunFolder(out / path), title))
    return cells


@contextmanager
def _runs_on(ray: str | None, options: Options) -> Iterator[Callable[[Sequence[Cell], str], None]]:
    """A function that does a share of some runs, here or on Ray."""
    if not ray:
        yield _here
        return
    with cluster.workers(ray, "a stage of the assessment") as workers:

        def run(cells: Sequence[Cell], share: str) -> None:
            cells = [cell for cell in cells if not cell.overtaken]
            if cells and (errors := workers([(c.settings, c.folder) for c in cells], options)):
                raise ValueError("; ".join(f"{cells[n].title}: {errors[n]}" for n in errors))

        yield run


def _here(cells: Sequence[Cell], share: str) -> None:
    """Every victim is checked against its folder before any is attacked."""
    experiments = [replace(cell.victim, settings=cell.settings) for cell in cells]
    for planning, (number, cell) in itertools.product((True, False), enumerate(cells)):
        try:
            if planning and not cell.overtaken:
                runner.plan(experiments[number], cell.folder)
            elif not cell.overtaken:
                do_share(experiments[number], cell.folder, share, number, cell.title)
        except ValueError:
            if not cell.overtaken:  # as another share may have done meanwhile
                raise
