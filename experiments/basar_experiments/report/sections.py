"""The figures of the report: a section for each question, level of access and group of victims."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from basar_experiments.report import attempts, charts, statistics
from basar_experiments.report.attempts import QUESTION, Attempts
from basar_experiments.report.cautions import cautions
from basar_experiments.report.runs import Run

PROFILE = ("profile_joints", "profile_frames", "profile_frequencies")


class Section(NamedTuple):
    """Victims on equal terms.

    Attributes:
        run: One of its runs, for what they all share.
        rows: Those that all of its victims have; `bests` are each victim's nearest among them.
        every: All the rows of its question and level, of these victims and of others.
    """

    run: Run
    access: str
    rows: Attempts
    bests: dict[str, Attempts]
    every: Attempts

    @property
    def title(self) -> str:
        run = self.run
        return f"{run.data} ({run.split} clips), {run.goal}; {run.threat}; from {self.access}"


def sections_of(runs: Sequence[Run], table: Attempts) -> Iterator[Section]:
    """The highest level of access comes first, since it shows a victim at its weakest."""
    for question in attempts.split_by(table, *QUESTION).values():
        for access, every in reversed(attempts.by_level(question).items()):
            for rows in attempts.on_equal_terms(every):
                bests = attempts.by_victim(attempts.best(rows))
                yield Section(runs[rows["run"][0]], access, rows, bests, every)


def figures(runs: Sequence[Run], section: Section) -> dict[str, Any]:
    """What the page shows of a section."""
    run, threat = section.run, section.run.record["threat"]
    alike = [other for other in runs if (other.data, other.goal) == (run.data, run.goal)]
    doubts = statistics.doubts_of(section.every)
    return {
        "title": section.title,
        "threat": threat,
        "targeted": run.settings["target"] is not None,
        "valid_too": not run.valid and any(other.valid for other in alike),
        "radii": sorted(threat["radius"] or statistics.BODY_SHARES),
        "attacks": [
            f"{attack} ({budget:,} {'query' if budget == 1 else 'queries'})"
            for attack, budget in dict.fromkeys(attempts.keys(section.rows, "attack", "budget"))
        ],
        "answers": {victim: _answer(runs, section, victim) for victim in section.bests},
        "apart": sorted({other.victim for other in alike} - set(section.bests)),
        "pairs": statistics.compare(section.rows, doubts),
        "doubts": doubts,
        "accuracy_chart": charts.accuracy(section.bests, threat["distance"]),
        "progress_chart": _progress(runs, section),
    }


def _answer(runs: Sequence[Run], section: Section, victim: str) -> dict[str, Any]:
    best, radii = section.bests[victim], section.run.record["threat"]["radius"]
    fooled, columns = attempts.take(best, best["success"]), section.run.columns
    every = attempts.take(section.every, section.every["victim"] == victim)
    relative = statistics.in_body_sizes(best)
    slides = fooled["foot_slide"][~np.isnan(fooled["foot_slide"])]
    answer = {
        "cases": len(best["names"]),
        "fooled": len(fooled["names"]),
        "misclassified": int((best["clean_label"] != best["label"]).sum()),
        "unresolved": int(np.isnan(best["distance"]).sum()),
        "median": statistics.quantile(best),
        "median_share": statistics.quantile(relative),
        "accuracy": statistics.accuracy(best),
        "robust": [
            statistics.robust_accuracy(best if radii else relative, radius)
            for radius in sorted(radii or statistics.BODY_SHARES)
        ],
        "max_shift": fooled["max_shift"].mean() if len(fooled["names"]) else None,
        "foot_slide": slides.mean() if len(slides) else None,
        "cautions": cautions(best | {"random": best["random"] | every["random"].any()}),
        "left_out": len(every["victim"]) - int((section.rows["victim"] == victim).sum()),
        "own_median": statistics.quantile(attempts.best(every)),
        "wins": Counter(fooled["attack"].tolist()).most_common(),
        "rows": clip_rows(section, victim),
        "profile_chart": profile_chart(runs, attempts.by_victim(section.rows)[victim]),
    }
    if answer["fooled"]:
        shifts = attempts.gather(runs, fooled, "shift_by_joint")
        means = np.nansum(shifts, 0) / np.maximum(np.isfinite(shifts).sum(0), 1)
        answer["joints_chart"] = charts.joints(means, columns["joints"])
        answer["confusion_chart"] = charts.confusion(
            fooled["label"], fooled["adversarial_label"], columns["classes"]
        )
    return answer


def profile_chart(runs: Sequence[Run], rows: Attempts) -> charts.Chart | None:
    """What one victim's searches learnt of it, if any did."""
    learning = [number for number, run in enumerate(runs) if PROFILE[0] in run.columns]
    rows = attempts.take(rows, np.isin(rows["run"], learning))
    parts = [attempts.gather(runs, rows, column) for column in PROFILE]
    if not parts[0].any():
        return None
    searched = parts[0].any(1)
    means = (part[searched].mean(0) for part in parts)
    return charts.profile(*means, runs[rows["run"][0]].columns["joints"])


def _progress(runs: Sequence[Run], section: Section) -> charts.Chart | None:
    """The geometric mean of the fooled clips' curves, for each victim, attack and budget."""
    fooled, curves = attempts.take(section.rows, section.rows["success"]), {}
    several = len(np.unique(fooled["budget"])) > 1
    searches = attempts.split_by(fooled, "victim", "attack", "budget")
    for (victim, attack, budget), own in searches.items():
        run = runs[own["run"][0]]
        if not run.record["attack"]["transfers"]:  # whose one query has no curve
            mean = np.exp(np.log(np.maximum(attempts.gather(runs, own, "curve"), 1e-30)).mean(0))
            known, name = np.isfinite(mean), f"{attack}, budget {budget}" if several else attack
            curves[victim, name] = run.columns["curve_queries"][known], mean[known]
    distance = section.run.record["threat"]["distance"]
    measure = "l" if distance == "l2" else f"{distance} distance"
    return charts.progress(curves, list(section.bests), measure) if curves else None


def clip_rows(section: Section, victim: str) -> list[dict[str, Any]]:
    """A victim's rows of `clips.csv`: all that the section's figures are made from."""
    best, classes = section.bests[victim], section.run.columns["classes"]

    def names(column: str) -> np.ndarray:
        return np.array([charts.class_name(classes, number) for number in best[column]])

    measures = "distance", "body_size", "max_shift", "foot_slide", "converged", "rate"
    columns = {
        **{key: best[key] for key in ("data", "goal", "victim")},
        "clip": best["names"],
        "class": names("label"),
        "status": best["status"],
        "best_attack": np.where(best["success"], best["attack"], ""),
        "answer": names("adversarial_label"),
        "joint_shift": best["joint_shift"],
        "share_of_body": statistics.in_body_sizes(best)["distance"],
        **{key: best[key] for key in ("split", "threat")},
        "access": np.full(len(best["names"]), section.access),
        "target": np.where(best["target"] < 0, "", names("target")),
        "clean_answer": names("clean_label"),
        **{key: best[key] for key in (*measures, "budget", "seed")},
    }
    return [dict(zip(columns, row, strict=True)) for row in attempts.keys(columns, *columns)]
