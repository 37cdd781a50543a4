"""What a paper needs of an assessment: a LaTeX table, and a paragraph that states the protocol."""

import unicodedata

from basar_experiments.assessing.assessment import Assessment, median
from basar_experiments.messages.terminal import plain
from basar_experiments.report import statistics
from basar_experiments.report.tables import LATEX, MEANINGS, span


def latex(text: object) -> str:
    """Text that pdfLaTeX sets with no package. A letter that it lacks is given by its number."""

    def known(c: str) -> bool:
        return c.isascii() or (c <= "ÿ" and c.isalpha() and unicodedata.normalize("NFD", c) != c)

    return "".join(c if known(c) else f"<U+{ord(c):04X}>" for c in plain(text)).translate(LATEX)


def table(assessment: Assessment) -> str:
    radii, unit = assessment.radius_names, "distance" if assessment.radii else "share of body size"
    columns = "ll" + "r" * (len(radii) + 3)
    doubts = list(dict.fromkeys(code for victim in assessment.ranked for code in victim.doubts))
    lines = [
        rf"\begin{{tabular}}{{{columns}}}",
        r"\hline",
        rf" & & \multicolumn{{{len(radii) + 1}}}{{c}}{{accuracy (\%) at a {unit}}}"
        r" & \multicolumn{2}{c}{median distance} \\",
        " & ".join(["victim", "access", "clean", *map(latex, radii), "labels", "smallest"])
        + r" \\",
        r"\hline",
    ]
    for victim in assessment.ranked:
        best, marks = victim.best(), ",".join(str(doubts.index(c) + 1) for c in victim.doubts)
        shares = [[statistics.accuracy(best)] * 2, *assessment.robust(best)]
        cells = [
            latex(victim.name) + (f"$^{{{marks}}}$" if marks else ""),
            victim.access,
            *(span([100 * end.mean for end in ends], "{:.1f}".format) for ends in shares),
            median(victim.best("labels")),
            median(best),
        ]
        lines.append(" & ".join(cells) + r" \\")
    lines.append(r"\hline")
    if doubts:
        notes = (f"$^{{{n}}}${code.replace('_', ' ')}" for n, code in enumerate(doubts, 1))
        lines.append(rf"\multicolumn{{{len(columns)}}}{{l}}{{Warnings: {', '.join(notes)}.}} \\")
    return "\n".join([*lines, r"\end{tabular}", ""])


def paragraph(assessment: Assessment) -> str:
    run, protocol, victims = assessment.run, assessment.protocol, assessment.victims
    distance, labels = run.record["threat"]["distance"], victims[0].best()["label"]
    levels = "; ".join(
        f"from {level}, {own['attack']} with {own['queries']:,} queries a clip, or up to "
        f"{own['cap']:,} where the distance was still falling"
        for level in assessment.levels
        for own in [protocol["levels"][level]]
    )
    limits = " and every joint within its limits" * (run.record["data"]["dims"] == 3)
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
        "fooled within the radius, so it is an upper bound. A misclassified clip has distance 0."
    )
    if len(victims) > 1:
        sentences.append(
            "A model is called harder to fool only if its search passed every check, a paired "
            f"t-test is significant at {statistics.ALPHA:.0%} after Bonferroni's correction, and "
            f"its mean distance is over {statistics.MATTERS - 1:.0%} larger."
        )
    return " ".join(sentences)
