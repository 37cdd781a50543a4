"""Put the report together."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from basar_experiments.report import charts, statistics, tables
from basar_experiments.report.runs import Run, find_runs, grouped, require_runs
from basar_experiments.report.scenes import MOST_FRAMES, Scene, for_player, scenes_of
from basar_experiments.report.statistics import Best
from basar_experiments.running.summary import show
from basar_experiments.storage.files import write_text
from basar_experiments.storage.run_folder import RunFolder

PLAYER_CLIPS, PLAYER_BYTES = 60, 8_000_000
LISTED = 100  # rows of any list of clips on the page; the rest are in clips.csv

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("basar_experiments.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.globals |= {
    "show": show,
    "percent": tables.percent,
    "with_interval": tables.with_interval,
}


def write_report(folder: Path) -> Path:
    """Write `report.html`, with `table.csv`, `table.tex` and `clips.csv` beside it."""
    require_runs(folder)
    _refuse_foreign_files(folder)
    with RunFolder(folder).lock():  # so that the last of several processes writes last
        runs, unfinished = find_runs(folder)
        questions = list(_questions(runs))
        rows = tables.paper_table(runs)
        saved = {"table.csv": tables.table_csv(rows), "table.tex": tables.table_latex(rows)}
        page = TEMPLATES.get_template("report.html").render(
            title=folder.resolve().name,
            runs=runs,
            by_victim=grouped(
                runs, lambda run: (run.data, run.victim, run.record["clean_split"])
            ).values(),
            unfinished=unfinished,
            questions=questions,
            table=rows,
            headings=tables.HEADINGS,
            labels=tables.LABELS,
            downloads={
                name: charts.data_address("text/plain;charset=utf-8", text.encode())
                for name, text in saved.items()
            },
            dropped={run.data: run.record["data"]["dropped"] for run in runs},
            loose={run.data: run.record["loose_joints"] for run in runs},
            clips=_player(
                [best for question in questions for best in question["victims"].values()]
            ),
            listed=LISTED,
        )
        saved["clips.csv"] = tables.csv_text(_clip_rows(questions))
        for name, text in (saved | {"report.html": page}).items():
            write_text(folder / name, text)
    return folder / "report.html"


def _refuse_foreign_files(folder: Path) -> None:
    """Any folder of runs may get a report, but not in place of a user's own files."""
    page = folder / "report.html"
    ours = page.is_file() and b"<title>Robustness report" in page.read_bytes()[:1000]
    if not (ours or (folder / "run.json").exists() or (folder / "sweep.json").exists()):
        for name in ("report.html", "table.csv", "table.tex", "clips.csv"):
            if (folder / name).exists():
                raise ValueError(f"{folder / name} was not written by basar: move it first")


def _questions(runs: Sequence[Run]) -> Iterator[dict[str, Any]]:
    """One section for each data set and goal, or for each victim where they share no clips."""
    for own in grouped(runs, lambda run: (run.data, run.goal)).values():
        together = statistics.compare(own)
        for part in [own] if together else grouped(own, lambda run: run.victim).values():
            yield _question(part, together or statistics.compare(part))


def _question(runs: Sequence[Run], victims: dict[str, Best]) -> dict[str, Any]:
    stated = statistics.stated_distances(list(victims.values())) if victims else []
    alike = grouped(runs, lambda run: (run.victim, run.protocol)).values()
    # A transfer attack's one query has no curve.
    searches = [own for own in alike if not own[0].record["attack"]["transfers"]]
    budgets = {own[0].settings["queries"] for own in searches}
    suffix = ", budget {queries}" if len(budgets) > 1 else ""
    curves = {
        (own[0].victim, own[0].attack + suffix.format(**own[0].settings)): own for own in searches
    }
    falls = {name: statistics.convergence(own) for name, own in curves.items()}
    return {
        "data": runs[0].data,
        "goal": runs[0].goal,
        "victims": victims,
        "answers": {
            name: _answer(best, stated, [run for run in runs if run.victim == name])
            for name, best in victims.items()
        },
        "stated": stated,
        "pairs": [
            (a, b, *statistics.paired_difference(victims[a], victims[b]))
            for a, b in itertools.combinations(victims, 2)
        ],
        "accuracy_chart": charts.accuracy(victims),
        "progress_chart": charts.progress({name: curve[:2] for name, curve in falls.items()}),
        "falling": {
            name: curve[2] for name, curve in falls.items() if curve[2] > statistics.STILL_FALLING
        },
    }


def _answer(best: Best, stated: list[float], runs: Sequence[Run]) -> dict[str, Any]:
    """What one victim's results come to. `runs` are all of its runs, valid or not."""
    first, fooled, resolved = best.runs[0], best.fooled, ~np.isnan(best.distance)
    share = best.distance / np.maximum(best.column("body_size"), 1e-30)
    every = statistics.best_of(runs, best.cases)
    answer = {
        "run": first,
        "attacks": list(dict.fromkeys(run.attack for run in best.runs)),
        "cases": len(best.cases),
        "fooled": int(fooled.sum()),
        "misclassified": int((best.distance == 0).sum()),
        "unresolved": int((~resolved).sum()),
        "mean": statistics.estimate(best.distance[resolved], best.clips[resolved]),
        "mean_share": statistics.estimate(share[resolved], best.clips[resolved]),
        "robust": [statistics.robust_accuracy(best, distance) for distance in [0.0, *stated]],
        "every": every,
        "wins": Counter(runs[number].attack for number in every.run[every.fooled]).most_common(),
        "rows": list(itertools.islice(_best_rows(every), LISTED)),
    }
    if fooled.any():
        answer |= {
            "quartiles": np.quantile(best.distance[fooled], [0.25, 0.5, 0.75]),
            "median_share": np.median(share[fooled]),
            "confusion_chart": charts.confusion(
                best.column("label")[fooled],
                best.column("adversarial_label")[fooled],
                first.columns["classes"],
            ),
            "joints_chart": charts.joints(_mean_shifts(best), first.columns["joints"]),
        }
    return answer


def _mean_shifts(best: Best) -> np.ndarray:
    shifts = best.column("shift_by_joint")[best.fooled]
    return np.nansum(shifts, 0) / np.maximum(np.isfinite(shifts).sum(0), 1)


def _best_rows(best: Best) -> Iterator[tuple[Any, ...]]:
    """Clip, class, status, best attack, the victim's answer, distance, and share of the body."""
    for number, row, distance in zip(best.run, best.row, best.distance.tolist(), strict=True):
        run = best.runs[number]
        columns = run.columns
        before, after = (
            charts.class_name(columns["classes"], columns[key][row])
            for key in ("label", "adversarial_label")
        )
        share = distance / max(float(columns["body_size"][row]), 1e-30)
        yield (
            str(columns["names"][row]),
            before,
            str(columns["status"][row]),
            run.attack if distance > 0 else "",
            after,
            distance,
            share,
        )


def _clip_rows(questions: list[dict[str, Any]]) -> Iterator[Sequence[Any]]:
    yield (
        "data",
        "goal",
        "victim",
        "clip",
        "class",
        "status",
        "best_attack",
        "answer",
        "joint_shift",
        "share_of_body",
    )
    for question in questions:
        for victim, answer in question["answers"].items():
            for row in _best_rows(answer["every"]):
                yield question["data"], question["goal"], victim, *row


def _player(bests: list[Best]) -> list[dict[str, Any]]:
    """Fooled clips from the nearest to the furthest, evenly spaced if there is no room for all."""
    clips, bests = [], [best for best in bests if best.fooled.any()][:PLAYER_CLIPS]
    for best in bests:
        each = 2 * MOST_FRAMES * len(best.runs[0].columns["parents"]) * 3 * 2 * 4 / 3
        room = max(1, int(min(PLAYER_CLIPS, PLAYER_BYTES / each) / len(bests)))
        order = np.flatnonzero(best.fooled)[np.argsort(best.distance[best.fooled])]
        chosen = order[np.unique(np.linspace(0, len(order) - 1, room).round().astype(int))]
        shown: dict[int, Scene] = {}
        for number, cases in grouped(chosen, best.run.item).items():
            shown |= dict(
                zip(cases, scenes_of(best.runs[number], best.row[cases].tolist()), strict=True)
            )
        for case in chosen:
            run, row = best.runs[best.run[case]], best.row[case]
            classes = [
                charts.class_name(run.columns["classes"], run.columns[key][row])
                for key in ("label", "adversarial_label")
            ]
            about = {
                "name": best.cases[case][0],
                "classes": classes,
                "shift": show("l", best.distance[case]),
            }
            clips.append(
                for_player(shown[case])
                | about
                | {"group": f"{run.victim} on {run.data}, {run.goal}", "attack": run.attack}
            )
    return clips
