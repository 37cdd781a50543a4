"""What makes two runs the same. Folders, sweeps, assessments and reports all ask `difference`.

An identity maps each term to its value. A term is about one of these:

    data      the clips and their annotation, by content, wherever they came from
    space     its frame rate, its up, and its number of classes
    reading   how the data and the limits were given
    victim    its files, its weights and its answers
    threat    the distance, the radii, validity, the limits used, and the rules that it began under
    sample    which clips are attacked, towards what, and in whose company
    attack    its code and its settings
    budget    the queries
"""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from basar_experiments.runs.attack_settings import short_name
from basar_experiments.runs.examination import Signature
from basar_experiments.runs.settings import SETTINGS
from basar_jax.threat import DEFAULT_FPS
from basar_victims.loading import kind_and_function

WEIGHTS_ROUNDING = 3e-5  # of their sketch
UP_ROUNDING = 1e-3


class Term(NamedTuple):
    """`words` are a flag, or else they say that the thing differs."""

    about: str
    words: str


Identity = dict[Term, Any]

FINGERPRINTS = {
    "motions": Term("data", "the data's motions, masks, names, labels, splits or skeleton differ"),
    "clips": Term("sample", "the attacked clips differ"),
    "victim": Term("victim", "the victim file differs"),
    "surrogate": Term("attack", "the surrogate file differs"),
    "attack": Term("attack", "the attack file differs"),
    "replay": Term("attack", "the replayed motions differ"),
    "given_limits": Term("reading", "the joint limits differ"),
    "given_up": Term("reading", "up differs"),
    "prepared": Term("reading", "the data's preparation or repeats differ"),
    # Up to format 2, data and limits were known by their files.
    "data": Term("data", "the data file differs"),
    "annotation": Term("data", "the data's names, labels, classes, splits or skeleton differ"),
    "limits": Term("reading", "the limits file differs"),
}
ANSWERS = Term("victim", "the victim no longer answers as it did")


class AnotherRunError(ValueError):
    """A folder holds work that is not this one's."""

    def __init__(self, folder: Path, what: str, differences: Collection[str]) -> None:
        why = f" ({'; '.join(differences)})" if differences else ""
        super().__init__(f"--out: {folder} holds another {what}{why}: choose a new folder")


class Near(NamedTuple):
    """Numbers that another machine may round differently. Only those of one `kind` can differ."""

    values: Any
    tolerance: float
    kind: Any = None

    def matches(self, other: "Near") -> bool:
        if self.kind != other.kind:
            return True
        return np.shape(self.values) == np.shape(other.values) and np.allclose(
            self.values, other.values, rtol=0, atol=self.tolerance, equal_nan=True
        )


def of_settings(settings: Mapping[str, Any]) -> Identity:
    """From settings as they are recorded. A name that is no field is the attack's own."""
    identity: Identity = {}
    for name, value in settings.items():
        field = SETTINGS.get(name)
        if name in ("victim", "surrogate"):
            value = value and ":…".join(kind_and_function(value))
        if name == "attack":
            value = short_name(value)
        if not (field and field.is_file) and not (name == "protocol" and value is None):
            term = Term(field.about if field else "attack", f"--{name}")
            identity[term] = list(value) if isinstance(value, tuple) else value
    return identity


def of_record(record: Mapping[str, Any]) -> Identity:
    """From a run's plan or its `run.json`. What that does not tell is left out."""
    identity = of_settings(record["settings"])
    identity |= {FINGERPRINTS[key]: value for key, value in record["fingerprints"].items()}
    identity[Term("threat", "--reject")] = record["threat"]["reject"]  # by number, however named
    data = record.get("data", {})
    if "channels" in data:  # which format 1 lacks
        identity[Term("data", "the data's channels differ")] = data["channels"]
        identity[Term("space", "the frame rate differs")] = data["fps"] or DEFAULT_FPS
    if "up" in data:
        identity[Term("space", "up differs")] = Near(data["up"], UP_ROUNDING)
    if weights := record.get("weights"):
        # Another version of JAX may show more or fewer of them. Its answers must tell then.
        near = Near(weights["sums"], WEIGHTS_ROUNDING, weights["count"])
        identity[Term("victim", "the victim's weights differ")] = near
    if record.get("signature"):
        identity[ANSWERS] = Signature(**record["signature"])
    return identity


def difference(was: Identity, now: Identity, *about: str) -> list[str]:
    """How the terms that both have differ; with `about`, only those. A budget may grow."""
    found = []
    for term, value in now.items():
        if term not in was or (about and term.about not in about):
            continue
        if hasattr(value, "matches"):
            same = value.matches(was[term])
        else:
            same = value >= was[term] if term.about == "budget" else value == was[term]
        if not same:
            is_flag = term.words.startswith("--")
            found.append(f"{term.words} was {was[term]}, now {value}" if is_flag else term.words)
    return found


def require_same(folder: Path, what: str, was: Identity, now: Identity) -> None:
    if differences := difference(was, now):
        raise AnotherRunError(folder, what, differences)
