"""The paper's table, and the forms that it is saved in. Users' text stays text in each."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from basar_experiments.messages.terminal import plain
from basar_experiments.report.runs import Run, grouped, pooled
from basar_experiments.report.statistics import Estimate, estimate
from basar_experiments.running.summary import NOT_ATTACKED, show

HEADINGS = {
    "l": ("l", "$l$"),
    "delta_a": ("Δa", r"$\Delta a$"),
    "delta_alpha": ("Δα", r"$\Delta\alpha$"),
    "delta_b": ("ΔB/B", r"$\Delta B/B$"),
    "on_manifold": ("OM", "OM"),
    "success_rate": ("success", "success"),
}
LABELS = ("data", "victim", "goal", "attack", "queries", "clips")
LATEX = str.maketrans(
    {c: f"\\{c}" for c in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "-": "-{}"}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}  # at the start of a row, these would belong to \\
)


class Row(NamedTuple):
    """The runs that differ only in their seed, together."""

    labels: tuple[Any, ...]
    figures: dict[str, Estimate]


def paper_table(runs: Sequence[Run]) -> list[Row]:
    rows = []
    for own in grouped(runs, lambda run: (run.data, run.victim, run.goal, run.protocol)).values():
        first, names, success = own[0], pooled(own, "names"), pooled(own, "success")
        attacked = ~np.isin(pooled(own, "status"), NOT_ATTACKED)
        metrics = (name for name in HEADINGS if name != "success_rate")
        figures = {
            name: estimate(pooled(own, name)[success].astype(float), names[success])
            for name in metrics
        }
        figures["success_rate"] = estimate(success[attacked].astype(float), names[attacked])
        clips = len(set(names[attacked].tolist()))
        rows.append(
            Row(
                (
                    first.data,
                    first.victim,
                    first.goal,
                    first.attack,
                    first.settings["queries"],
                    clips,
                ),
                figures,
            )
        )
    return rows


def with_interval(name: str, figure: Estimate) -> str:
    """Where all clips agree, a bootstrap has no interval to give."""
    mean, low, high = (show(name, value) for value in figure)
    return mean if low == high else f"{mean} [{low}, {high}]"


def percent(share: float) -> str:
    """To two significant digits, and never with an exponent."""
    return np.format_float_positional(100 * share, 2, fractional=False, trim="-") + "%"


def table_csv(rows: Sequence[Row]) -> str:
    header = [*LABELS, *(name + end for name in HEADINGS for end in ("", "_low", "_high"))]
    return csv_text(
        [
            header,
            *(
                [*row.labels, *(x for figure in row.figures.values() for x in figure)]
                for row in rows
            ),
        ]
    )


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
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
    header = " & ".join([*LABELS, *(latex for _, latex in HEADINGS.values())])
    body = [
        " & ".join(
            plain(cell).translate(LATEX)
            for cell in (*row.labels, *map(with_interval, row.figures, row.figures.values()))
        )
        for row in rows
    ]
    columns = "l" * 4 + "r" * (2 + len(HEADINGS))
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", rf"{header} \\", r"\hline"]
    return "\n".join([*lines, *(rf"{line} \\" for line in body), r"\hline", r"\end{tabular}", ""])
