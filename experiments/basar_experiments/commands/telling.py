"""What the commands say about a run."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from basar_experiments.assessing.assessment import Assessment
from basar_experiments.messages import terminal
from basar_experiments.report import attempts, statistics
from basar_experiments.report.cautions import NEAR_CHANCE, cautions
from basar_experiments.report.tables import span
from basar_experiments.running.summary import METRICS, show, summarise


def show_clean(record: dict[str, Any], prefix: str = "") -> None:
    split = "" if record["clean_split"] == "all" else f"{record['clean_split']} "
    terminal.say(
        f"{prefix}Clean accuracy: {record['clean_accuracy']:.1%} of {record['clean_clips']} "
        f"{split}clips"
    )
    if record["near_chance"]:
        terminal.warn(f"{prefix}{NEAR_CHANCE}")
    if record["unsteady"]:
        terminal.warn(
            f"{prefix}the victim's answers change between identical calls, so results are put to a "
            "vote"
        )


def show_summary(record: dict[str, Any], results: Mapping[str, np.ndarray]) -> None:
    summary = summarise(results, record["threat"]["radius"] or ())
    rows = attempts.of_results(record, results)
    terminal.table(("", "value"), list(_rows(record, summary, rows)))
    show_cautions(rows)


def show_assessment(assessment: Assessment) -> None:
    header, *rows = assessment.table()
    terminal.say(f"Median {assessment.run.record['threat']['distance']} distance to fool:")
    terminal.table(header, rows)
    terminal.say(
        f"Robust accuracy at {'a distance' if assessment.radii else 'a share of body size'}:"
    )
    robust = [
        [
            v.name,
            *(
                span([e.mean for e in ends], "{:.1%}".format)
                for ends in assessment.robust(v.best())
            ),
        ]
        for v in assessment.ranked
    ]
    terminal.table(("victim", *assessment.radius_names), robust)
    for code, text in assessment.warnings().items():
        terminal.warn(f"{code}: {text}")
    for sentence in assessment.headline():
        terminal.say(f"Verdict: {sentence}")


def show_cautions(rows: attempts.Attempts, prefix: str = "") -> None:
    """What the page says beside these results, but for what `show_clean` has said."""
    for code, sentence in cautions(rows).items():
        if code != "near_chance":
            terminal.warn(f"{prefix}{sentence}")
    if rows["stop"].any():
        terminal.say(
            f"{prefix}Clips stopped at the smallest radius, so smaller distances are only bounds."
        )


def _rows(
    record: dict[str, Any], summary: dict[str, Any], rows: attempts.Attempts
) -> Iterator[tuple[str, object]]:
    yield "clips", summary["clips"]
    yield from ((f"- {status.replace('_', ' ')}", n) for status, n in summary["statuses"].items())
    fooled = f"{summary['statuses'].get('fooled', 0)} of {summary['attacked']} attacked"
    yield f"success ({fooled})", show("success_rate", summary["success_rate"])
    if summary["surrogate_success_rate"] is not None:
        yield "success on the surrogate", show("success_rate", summary["surrogate_success_rate"])
    yield f"distance ({record['threat']['distance']})", show("distance", summary["distance"])
    yield "median distance, misclassified clips at 0", span(statistics.quantile(rows))
    for robust in summary["robust_accuracy"]:
        low, high = (show("success_rate", robust[end]) for end in ("low", "high"))
        yield f"robust accuracy at {robust['radius']:g}", low if low == high else f"{low} to {high}"
    yield from ((title, show(name, summary[name])) for name, title in METRICS.items())
    yield "queries in all", f"{summary['queries']:,}"
    yield "seconds attacking", f"{record['seconds']:,.1f}"
    yield "seconds compiling", f"{record['compile_seconds']:,.1f}"
