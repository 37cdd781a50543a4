"""The paper's table, and the forms that it is saved in. Users' text stays text in each."""

import csv
import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from basar_experiments.messages.terminal import plain
from basar_experiments.report import attempts
from basar_experiments.report.attempts import Attempts
from basar_experiments.report.cautions import not_covered
from basar_experiments.report.charts import data_address
from basar_experiments.report.statistics import Estimate, estimate, share
from basar_experiments.running.summary import NOT_ATTACKED, show

HEADINGS = {
    "l": ("l", "$l$"),
    "delta_a": ("Δa", r"$\Delta a$"),
    "delta_alpha": ("Δα", r"$\Delta\alpha$"),
    "delta_b": ("ΔB/B", r"$\Delta B/B$"),
    "on_manifold": ("OM", "OM"),
    "success_rate": ("success", "success"),
    "distance": ("distance", "distance"),
}
FIGURES = (*HEADINGS, "max_shift", "foot_slide", "converged")  # those of table.csv
LABELS = ("data", "victim", "goal", "attack", "queries", "clips", "split", "threat")
MEANINGS = {
    "l2": "the root-mean-square shift of a joint",
    "linf": "the largest change of a coordinate",
    "perceptual": (
        "the root-mean-square shift of a joint, with its acceleration and foot slide weighed in"
    ),
}
LATEX = str.maketrans(
    {c: f"\\{c}" for c in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "-": "-{}"}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}  # at the start of a row, these would belong to \\
)


class Row(NamedTuple):
    """The runs that differ only in their seed, together."""

    labels: dict[str, Any]
    figures: dict[str, Estimate]
    not_covered: str


def paper_table(table: Attempts) -> list[Row]:
    rows = []
    groups = attempts.split_by(table, "data", "victim", "goal", "attack", "budget", *LABELS[-2:])
    for (*first, split, threat), own in groups.items():
        attacked = attempts.take(own, ~np.isin(own["status"], NOT_ATTACKED))
        labels = *first, len(np.unique(attacked["names"])), split, threat
        figures = {name: _figure(name, attacked) for name in FIGURES}
        rows.append(Row(dict(zip(LABELS, labels, strict=True)), figures, not_covered(own)))
    return rows


def _figure(name: str, attacked: Attempts) -> Estimate:
    if name == "success_rate":
        return share(attacked["success"], attacked["names"])
    values, counted = attacked[name].astype(float), attacked["success"]
    if name == "foot_slide":  # only a clip with a planted joint has one
        counted = counted & ~np.isnan(values)
    mean = share if name in ("on_manifold", "converged") else estimate
    return mean(values[counted], attacked["names"][counted])


def varying(rows: Sequence[Row]) -> list[str]:
    """The labels that tell rows apart, and those that are always worth a column."""
    always = "victim", "attack", "clips"
    return [key for key in LABELS if key in always or len({row.labels[key] for row in rows}) > 1]


def notes(rows: Sequence[Row]) -> dict[str, int]:
    """The number of the footnote for each list of joints that OM does not cover."""
    lists = dict.fromkeys(row.not_covered for row in rows if row.not_covered)
    return {joints: number for number, joints in enumerate(lists, 1)}


def span(ends: Sequence[float], write: Callable[[float], str] = "{:.3g}".format) -> str:
    """A figure that unresolved clips leave open between two ends."""
    low, high = ends
    if not np.isfinite(high):
        return f"{write(low)} or more" if low > 0 else "not known"
    return " to ".join(dict.fromkeys((write(low), write(high))))


def robust_range(least: Estimate, most: Estimate) -> str:
    """Robust accuracy's range, and an interval around all of it."""
    ends = span((least.mean, most.mean), "{:.1%}".format)
    return f"{ends} [{least.low:.1%}, {most.high:.1%}]"


def with_interval(name: str, figure: Estimate) -> str:
    """The mean alone, where its interval has no width or is not known."""
    mean, low, high = (show(name, value) for value in figure)
    return mean if low == high else f"{mean} [{low}, {high}]"


def percent(share: float) -> str:
    """To two significant digits, and never with an exponent."""
    return np.format_float_positional(100 * share, 2, fractional=False, trim="-") + "%"


def downloads(files: Mapping[str, str]) -> dict[str, str]:
    """Addresses from which a page can save these texts."""
    kind = "text/plain;charset=utf-8"
    return {name: data_address(kind, text.encode()) for name, text in files.items()}


def table_csv(rows: Sequence[Row]) -> str:
    figures = (name + end for name in FIGURES for end in ("", "_low", "_high"))
    body = (
        [*row.labels.values(), *(x for own in row.figures.values() for x in own), row.not_covered]
        for row in rows
    )
    return csv_text([[*LABELS, *figures, "om_does_not_cover"], *body])


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    def cell(value: Any) -> Any:
        if isinstance(value, str):  # a spreadsheet would run these as formulas
            return (
                f"'{value}"
                if value.lstrip()[:1] in tuple("=+-@") or value[:1] in ("\t", "\r")
                else value
            )
        return "n/a" if np.isnan(value) else f"{value:.6g}" if isinstance(value, float) else value

    text = io.StringIO()
    csv.writer(text).writerows([cell(value) for value in row] for row in rows)
    return text.getvalue()


def table_latex(rows: Sequence[Row]) -> str:
    def text(value: object) -> str:
        return plain(value).translate(LATEX)

    def cells(row: Row) -> list[str]:
        figures = {name: text(with_interval(name, row.figures[name])) for name in HEADINGS}
        if row.not_covered:
            figures["on_manifold"] += f"$^{{{numbers[row.not_covered]}}}$"
        return [*map(text, row.labels.values()), *figures.values()]

    numbers, columns = notes(rows), "llllrrll" + "r" * len(HEADINGS)
    lines = [
        rf"\begin{{tabular}}{{{columns}}}",
        r"\hline",
        " & ".join([*LABELS, *(latex for _, latex in HEADINGS.values())]) + r" \\",
        r"\hline",
        *(" & ".join(cells(row)) + r" \\" for row in rows),
        r"\hline",
        *(
            rf"\multicolumn{{{len(columns)}}}{{p{{\linewidth}}}}"
            rf"{{$^{{{number}}}$OM does not cover these joints: {text(joints)}.}} \\"
            for joints, number in numbers.items()
        ),
        r"\end{tabular}",
    ]
    return "\n".join([*lines, ""])
