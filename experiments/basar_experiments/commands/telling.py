"""What the commands say about a run."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from basar_experiments.messages import terminal
from basar_experiments.running.clean_pass import CAUSES
from basar_experiments.running.summary import METRICS, show, summarise


def show_clean(record: dict[str, Any], prefix: str = "") -> None:
    split = "" if record["clean_split"] == "all" else f"{record['clean_split']} "
    terminal.say(
        f"{prefix}Clean accuracy: {record['clean_accuracy']:.1%} of {record['clean_clips']} "
        f"{split}clips"
    )
    if record["near_chance"]:
        terminal.warn(f"{prefix}that accuracy is near chance. {CAUSES}")
    if record["unsteady"]:
        terminal.warn(
            f"{prefix}the victim's answers change between identical calls, so results are put to a "
            "vote"
        )


def show_summary(record: dict[str, Any], results: Mapping[str, np.ndarray]) -> None:
    summary = summarise(results, record["threat"]["radius"] or ())
    terminal.table(("", "value"), list(_rows(record, summary)))
    if summary["unsteady_clips"]:
        terminal.warn(
            "the victim is random. Each result fooled it more often than not, at 95% confidence; "
            f"the lowest rate was {show('success_rate', summary['lowest_rate'])}"
        )
    if summary["not_converged"]:
        terminal.warn(
            f"{summary['not_converged']} clips have not converged, so the victim is weaker than it "
            "looks: the same command with more --queries goes on"
        )
    if record["threat"]["radius"]:
        terminal.say("Clips stopped at the smallest radius, so smaller distances are only bounds.")
    if record["loose_joints"]:
        terminal.say(f"OM does not cover these joints: {', '.join(record['loose_joints'])}")


def _rows(record: dict[str, Any], summary: dict[str, Any]) -> Iterator[tuple[str, object]]:
    yield "clips", summary["clips"]
    yield from ((f"- {status.replace('_', ' ')}", n) for status, n in summary["statuses"].items())
    fooled = f"{summary['statuses'].get('fooled', 0)} of {summary['attacked']} attacked"
    yield f"success ({fooled})", show("success_rate", summary["success_rate"])
    if summary["surrogate_success_rate"] is not None:
        yield "success on the surrogate", show("success_rate", summary["surrogate_success_rate"])
    yield f"distance ({record['threat']['distance']})", show("distance", summary["distance"])
    for robust in summary["robust_accuracy"]:
        low, high = (show("success_rate", robust[end]) for end in ("low", "high"))
        yield f"robust accuracy at {robust['radius']:g}", low if low == high else f"{low} to {high}"
    yield from ((title, show(name, summary[name])) for name, title in METRICS.items())
    yield "queries in all", f"{summary['queries']:,}"
    yield "seconds attacking", f"{record['seconds']:,.1f}"
    yield "seconds compiling", f"{record['compile_seconds']:,.1f}"
