"""An assessment's report: the page, and what a paper needs beside it."""

from collections.abc import Sequence
from pathlib import Path

from basar_experiments.analysis.estimates import ALPHA
from basar_experiments.analysis.verdict import MATTERS
from basar_experiments.files import write_json
from basar_experiments.protocol.assessment import Assessment
from basar_experiments.protocol.folder import REPORT_FILES, homes
from basar_experiments.report import page, tables
from basar_experiments.report.formats import latex
from basar_experiments.report.wording import MEANINGS
from basar_experiments.runs.folder import ASSESSMENT, RunFolder


def write_report(assessment: Assessment, folder: Path, left_out: Sequence[str] = ()) -> Path:
    """For an assessment, in its own folder; or for several that were made apart, in any."""
    if not (own := (folder / ASSESSMENT).exists()):
        page.refuse_foreign_files(folder, REPORT_FILES)
    question, text = assessment.question, paragraph(assessment)
    notes = [f"Left out: {reason}." for reason in left_out]
    if len({victim.folder for victim in assessment.victims}) > 1:
        notes.append("These victims were assessed apart, so not all have had each other's replays.")
    files = {
        "table.tex": tables.robust_latex(question),
        "protocol.tex": latex(text) + "\n",
        "clips.csv": tables.clips_csv([question], by_level=False),
    }
    with RunFolder(folder).lock():
        drawn = page.write_page(folder, question.runs, [question], notes, files, paragraph=text)
        charts = drawn[question]
        for victim, home in zip(question.victims.values(), homes([*question.victims]), strict=True):
            charts |= {f"{name}-{Path(home).name}": chart for name, chart in drawn[victim].items()}
        (folder / "charts").mkdir(exist_ok=True)
        for name, chart in charts.items():
            chart.save(folder / "charts" / f"{name}.svg")
            chart.save(folder / "charts" / f"{name}.pdf")
        if not own:
            write_json(folder / "ranking.json", assessment.record(folder))
    return folder / "report.html"


def paragraph(assessment: Assessment) -> str:
    question, protocol, victims = assessment.question, assessment.protocol, assessment.victims
    run = question.run
    distance, labels = run.record["threat"]["distance"], question.ranked[0].best()["label"]
    levels = "; ".join(
        f"from {level}, {own['attack']} with {own['queries']:,} queries a clip, or up to "
        f"{own['cap']:,} where the distance was still falling"
        for level in question.levels
        for own in [protocol["levels"][level]]
    )
    limits = " and every joint within its limits" if run.record["data"]["dims"] == 3 else ""
    split = "" if run.split == "all" else f"{run.split} "
    sentences = [
        f"Robustness was assessed with basar {run.record['versions']['basar-jax']} under its "
        f"protocol {protocol['name']}, on {len(labels)} {split}clips from {len(set(labels))} "
        f"classes (seed {run.settings['seed']}).",
        f"For each clip, the attacks ({run.goal}) sought the smallest change that fools the model "
        f"and keeps every bone's length{limits}, in {distance} distance: {MEANINGS[distance]}.",
        f"Each model was attacked at every level of access that it was assessed with: {levels}.",
    ]
    if any(victim.entry["replays"] for victim in victims):
        sentences.append(
            "Among models that were assessed together, each one's motions were replayed on the "
            f"others where they were nearer, and searched on from for {protocol['replay_queries']} "
            f"queries; on a random model with gradients, also by {protocol['descent_queries']} "
            "gradient steps."
        )
    sentences.append(
        "Robust accuracy is the share of clips that were classified rightly and that no attack "
        "fooled within the radius, so it is an upper bound. A clip that was misclassified or "
        "declined has distance 0."
    )
    if len(victims) > 1:
        sentences.append(
            "A model is called harder to fool only if its search passed every check, and its mean "
            "lead (a - b) / (a + b) over the clips is significant at "
            f"{ALPHA:.0%} by a t-test with Bonferroni's correction. Without the quarter of the "
            f"clips where it leads most, its distances must still be {MATTERS - 1:.0%} larger."
        )
    return " ".join(sentences)
