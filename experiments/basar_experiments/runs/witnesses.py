"""Tell whether a folder's victim is still the same, by its signature and its search's own queries.

A search presses against whatever stops it, such as a detector. So its queries show parts of a model
that no probe made beforehand does.
"""

from typing import Any

import numpy as np

from basar_experiments.files import Arrays, write_arrays
from basar_experiments.runs.examination import Signature, repeated_labels, still_answers
from basar_experiments.runs.folder import Record, RunFolder
from basar_experiments.runs.subject import Motions, Subject
from basar_jax.victim.answers import NO_LABEL

EACH = 8  # witnesses of each outcome
RESULTS = 16  # stored results that stand in, where a folder has no witnesses


def keep(subject: Subject, folder: RunFolder, by_outcome: dict[str, Motions]) -> None:
    """Store a few motions of each outcome that the folder lacks, if their answers repeat."""
    stored = dict(Arrays(folder.witnesses)) if folder.witnesses.exists() else {}
    new = {}
    for outcome, motions in by_outcome.items():
        if len(motions) and outcome not in stored:
            with subject.blaming():
                labels = repeated_labels(subject, motions[:EACH])
            new[outcome] = motions[:EACH][labels != NO_LABEL]
            new[f"{outcome}_labels"] = labels[labels != NO_LABEL]
    if new:
        write_arrays(folder.witnesses, stored | new)


def still_same(subject: Subject, folder: RunFolder, record: Record) -> bool:
    """Ask the victim again: its files may be the same, and what they load not.

    It gets a second try, since its noise may be so rare that it was never seen to be random.
    """
    return any(_answers_hold(subject, folder, record) for _ in range(2))


def _answers_hold(subject: Subject, folder: RunFolder, record: Record) -> bool:
    if record["signature"] and not still_answers(subject, Signature(**record["signature"])):
        return False
    with subject.blaming(sizes=True):
        if not folder.witnesses.exists():
            return subject.alone or _results_hold(subject, folder.some_rows())
        stored = dict(Arrays(folder.witnesses))
        changed = [
            subject.ask(motions).label != stored[f"{outcome}_labels"]
            for outcome, motions in stored.items()
            if not outcome.endswith("_labels") and len(motions)
        ]
    # Another device's rounding may flip one answer, unless that is all there is of its outcome.
    return sum(map(np.sum, changed)) <= 1 and not any(map(np.all, changed))


def _results_hold(subject: Subject, columns: Any) -> bool:
    if columns is None or not len(rows := np.flatnonzero(columns["success"])[:RESULTS]):
        return True
    labels = subject.ask(columns["adversarial"][rows]).label
    if not columns["unsteady"].any():
        return (labels != columns["adversarial_label"][rows]).sum() <= (len(rows) > 3)
    # Each fools more often than not, so all but one of twelve fail with a chance of 0.3% at most.
    return len(rows) < 12 or (labels != columns["label"][rows]).sum() > 1
