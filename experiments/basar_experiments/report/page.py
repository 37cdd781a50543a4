"""Put the report together."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from basar_experiments.report import attempts, charts, tables
from basar_experiments.report.cautions import still_falling
from basar_experiments.report.runs import Run, find_runs, grouped, require_runs
from basar_experiments.report.scenes import MOST_FRAMES, Scene, for_player, scenes_of
from basar_experiments.report.sections import figures, sections_of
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
    "meanings": tables.MEANINGS,
    "span": tables.span,
    "percent": tables.percent,
    "robust_range": tables.robust_range,
    "with_interval": tables.with_interval,
}


def write_report(folder: Path) -> Path:
    """Write `report.html`, with `table.csv`, `table.tex` and `clips.csv` beside it."""
    require_runs(folder, assessed=False)
    refuse_foreign_files(folder, ("report.html", "table.csv", "table.tex", "clips.csv"))
    with RunFolder(folder).lock():  # so that the last of several processes writes last
        runs, unfinished = find_runs(folder, assessed=False)
        table = attempts.of_runs(runs)
        sections, rows = list(sections_of(runs, table)), tables.paper_table(table)
        questions = [figures(runs, section) for section in sections]
        saved = {"table.csv": tables.table_csv(rows), "table.tex": tables.table_latex(rows)}
        page = TEMPLATES.get_template("report.html").render(
            title=folder.resolve().name,
            runs=runs,
            falling=[
                still_falling(attempts.of_results(run.record, run.columns)).sum() for run in runs
            ],
            going_on=[run for run in runs if not run.folder.finished],
            unfinished=unfinished,
            questions=questions,
            table=rows,
            headings=tables.HEADINGS,
            labels=tables.varying(rows),
            notes=tables.notes(rows),
            downloads=tables.downloads(saved),
            dropped={run.data: run.record["data"]["dropped"] for run in runs},
            clips=player(
                (f"{victim} on {section.title}", runs, best)
                for section in sections
                for victim, best in section.bests.items()
            ),
            listed=LISTED,
        )
        answers = (answer for question in questions for answer in question["answers"].values())
        clips = [row for answer in answers for row in answer["rows"]]
        saved["clips.csv"] = tables.csv_text([*map(list, clips[:1]), *map(dict.values, clips)])
        for name, text in (saved | {"report.html": page}).items():
            write_text(folder / name, text)
    return folder / "report.html"


def refuse_foreign_files(folder: Path, names: Iterable[str]) -> None:
    """Any folder of runs may get a report, but not in place of a user's own files."""
    page = folder / "report.html"
    ours = page.is_file() and b"<title>Robustness report" in page.read_bytes()[:1000]
    if not (ours or any((folder / own).exists() for own in ("run.json", "sweep.json"))):
        for name in names:
            if (folder / name).exists():
                raise ValueError(f"{folder / name} was not written by basar: move it first")


def player(bests: Iterable[tuple[str, Sequence[Run], attempts.Attempts]]) -> list[dict[str, Any]]:
    """Fooled clips from the nearest to the furthest, evenly spaced if there is no room for all.

    Each group of clips is given by its title, its runs, and a victim's best rows of those.
    """
    groups = [
        (title, runs, attempts.take(best, best["success"]))
        for title, runs, best in bests
        if best["success"].any()
    ][:PLAYER_CLIPS]
    clips = []
    for title, runs, fooled in groups:
        columns = runs[fooled["run"][0]].columns
        each = 2 * MOST_FRAMES * len(columns["parents"]) * 3 * 2 * 4 / 3
        room = max(1, int(min(PLAYER_CLIPS, PLAYER_BYTES / each) / len(groups)))
        order = np.argsort(fooled["distance"])
        chosen = order[np.unique(np.linspace(0, len(order) - 1, room).round().astype(int))]
        shown: dict[int, Scene] = {}
        for number, cases in grouped(chosen, fooled["run"].item).items():
            scenes = scenes_of(runs[number], fooled["row"][cases].tolist())
            shown |= dict(zip(cases, scenes, strict=True))
        for case in chosen:
            about = {
                "name": str(fooled["names"][case]),
                "classes": [
                    charts.class_name(columns["classes"], fooled[key][case])
                    for key in ("label", "adversarial_label")
                ],
                "shift": show("distance", fooled["distance"][case]),
                "group": title,
                "attack": fooled["attack"][case],
            }
            clips.append(for_player(shown[case]) | about)
    return clips
