"""Put the report together."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from basar_experiments.report import attempts, charts, tables
from basar_experiments.report.cautions import still_falling
from basar_experiments.report.runs import Run, find_runs, grouped, require_runs
from basar_experiments.report.scenes import MOST_FRAMES, Scene, for_player, scenes_of
from basar_experiments.report.sections import Section, figures, sections_of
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
    "span": tables.span,
    "percent": tables.percent,
    "robust_range": tables.robust_range,
    "with_interval": tables.with_interval,
}


def write_report(folder: Path) -> Path:
    """Write `report.html`, with `table.csv`, `table.tex` and `clips.csv` beside it."""
    require_runs(folder)
    _refuse_foreign_files(folder)
    with RunFolder(folder).lock():  # so that the last of several processes writes last
        runs, unfinished = find_runs(folder)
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
            downloads={
                name: charts.data_address("text/plain;charset=utf-8", text.encode())
                for name, text in saved.items()
            },
            dropped={run.data: run.record["data"]["dropped"] for run in runs},
            clips=_player(runs, sections),
            listed=LISTED,
        )
        answers = (answer for question in questions for answer in question["answers"].values())
        clips = [row for answer in answers for row in answer["rows"]]
        saved["clips.csv"] = tables.csv_text([*map(list, clips[:1]), *map(dict.values, clips)])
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


def _player(runs: Sequence[Run], sections: Sequence[Section]) -> list[dict[str, Any]]:
    """Fooled clips from the nearest to the furthest, evenly spaced if there is no room for all."""
    groups = [
        (section, victim, attempts.take(best, best["success"]))
        for section in sections
        for victim, best in section.bests.items()
        if best["success"].any()
    ][:PLAYER_CLIPS]
    clips = []
    for section, victim, fooled in groups:
        each = 2 * MOST_FRAMES * len(section.run.columns["parents"]) * 3 * 2 * 4 / 3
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
                    charts.class_name(section.run.columns["classes"], fooled[key][case])
                    for key in ("label", "adversarial_label")
                ],
                "shift": show("distance", fooled["distance"][case]),
                "group": f"{victim} on {section.title}",
                "attack": fooled["attack"][case],
            }
            clips.append(for_player(shown[case]) | about)
    return clips
