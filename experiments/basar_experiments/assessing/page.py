"""The report on an assessment, or on several that were made apart."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from basar_experiments.assessing import paper
from basar_experiments.assessing.assessed import Assessed
from basar_experiments.assessing.assessment import Assessment, median
from basar_experiments.assessing.folder import REPORT_FILES, homes
from basar_experiments.report import attempts, charts, statistics, tables
from basar_experiments.report.cautions import still_falling
from basar_experiments.report.page import TEMPLATES, player, refuse_foreign_files
from basar_experiments.report.sections import profile_chart
from basar_experiments.storage.files import write_json, write_text
from basar_experiments.storage.run_folder import ASSESSMENT, RunFolder


def write_report(assessment: Assessment, folder: Path, left_out: Sequence[str] = ()) -> Path:
    """Write `report.html`, and the files for a paper beside it."""
    own = (folder / ASSESSMENT).exists()
    if not own:
        refuse_foreign_files(folder, REPORT_FILES)
    victims, paragraph = assessment.ranked, paper.paragraph(assessment)
    saved = {
        "table.tex": paper.table(assessment),
        "protocol.tex": paper.latex(paragraph) + "\n",
        "clips.csv": _clips_csv(assessment),
    }
    drawn = _charts(assessment)
    images = {name: chart.image() for name, chart in drawn.items()}
    page = TEMPLATES.get_template("assessment.html").render(
        title=folder.resolve().name,
        assessment=assessment,
        levels={victim.name: _levels(assessment, victim) for victim in victims},
        apart=len({victim.folder for victim in victims}) > 1,
        left_out=left_out,
        paragraph=paragraph,
        charts={name: charts.data_address("image/svg+xml", svg) for name, svg in images.items()},
        profiles=dict(zip(_profile_names(victims), victims, strict=True)),
        downloads=tables.downloads(saved),
        clips=player((victim.name, victim.runs, victim.best()) for victim in victims),
    )
    with RunFolder(folder).lock():
        write_text(folder / "report.html", page)  # first, since it marks the others as ours
        for name, text in saved.items():
            write_text(folder / name, text)
        (folder / "charts").mkdir(exist_ok=True)
        for name, chart in drawn.items():
            write_text(folder / "charts" / f"{name}.svg", images[name].decode())
            chart.save(folder / "charts" / f"{name}.pdf")
        if not own:
            write_json(folder / "ranking.json", assessment.record(folder))
    return folder / "report.html"


def _levels(assessment: Assessment, victim: Assessed) -> dict[str, dict[str, Any]]:
    """A victim's figures at each level of access, and from all of its runs."""
    bests = {f"from {level}": victim.best(level) for level in victim.levels}
    if victim.entry["replays"]:
        bests["with replays"] = victim.best()
    return {
        name: {
            "median": median(best),
            "accuracy": statistics.accuracy(best),
            "robust": assessment.robust(best),
            "falling": still_falling(best).sum() if name.startswith("from") else "",
        }
        for name, best in bests.items()
    }


def _charts(assessment: Assessment) -> dict[str, charts.Chart]:
    """By the names of their files."""
    victims, run = assessment.ranked, assessment.run
    distance, bests = run.record["threat"]["distance"], {v.name: v.best() for v in victims}
    drawn = {"accuracy": charts.accuracy(bests, distance)}
    for level in assessment.levels:
        at_level = {v.name: v.best(level) for v in victims if level in v.levels}
        drawn[f"accuracy-{level}"] = charts.accuracy(at_level, distance, list(bests))
    labels = np.unique(victims[0].best()["label"])
    medians = {
        name: np.array(
            [statistics.quantile(attempts.take(best, best["label"] == c))[0] for c in labels]
        )
        for name, best in bests.items()
    }
    drawn["classes"] = charts.by_class(medians, run.columns["classes"][labels])
    for name, victim in zip(_profile_names(victims), victims, strict=True):
        own = attempts.take(victim.rows, victim.rows["run"] < len(victim.levels))
        if chart := profile_chart(victim.runs, own):
            drawn[name] = chart
    return drawn


def _profile_names(victims: Sequence[Assessed]) -> list[str]:
    return [f"profile-{Path(home).name}" for home in homes([victim.name for victim in victims])]


def _clips_csv(assessment: Assessment) -> str:
    """All that the figures and the verdict are made from."""
    classes, lines = assessment.run.columns["classes"], list[Any]()
    for victim in assessment.victims:
        best = victim.best()
        answers = {"class": "label", "clean_answer": "clean_label", "answer": "adversarial_label"}
        missing = np.full(len(best["names"]), np.nan)
        columns = {
            "victim": best["victim"],
            "clip": best["names"],
            **{
                name: np.array([charts.class_name(classes, number) for number in best[key]])
                for name, key in answers.items()
            },
            "best_attack": np.where(best["success"], best["attack"], ""),
            **{key: best[key] for key in ("status", "distance", "body_size", "converged", "rate")},
            **{
                f"from_{level}": victim.best(level)["distance"]
                if level in victim.levels
                else missing
                for level in assessment.levels
            },
        }
        lines += attempts.keys(columns, *columns)
    return tables.csv_text([list(columns), *lines])
