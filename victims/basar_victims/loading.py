"""Turn a `KIND:WHERE` text, or a model in memory, into a victim for one data set."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from basar_jax.victim.model import Victim
from basar_victims.adapters import objects, recognisers
from basar_victims.adapters.exported import load_export
from basar_victims.adapters.onnx_model import load_onnx
from basar_victims.adapters.process import load_process
from basar_victims.inputs import Inputs, Loaded, one_person
from basar_victims.repeats import with_repeats


class Kind(NamedTuple):
    """One kind of `--victim`.

    Attributes:
        load: From the text after the kind, and the data's description, to the victim.
        names_function: Whether that text is `FILE.py:NAME`.
        never_repeated: The repeats that its training arrays never have, whatever the data's had.
    """

    load: Callable[[str, Inputs], Loaded]
    names_function: bool = False
    never_repeated: tuple[str, ...] = ()


KINDS = {
    "jax": Kind(partial(objects.load_named, objects.from_jax), names_function=True),
    "host": Kind(partial(objects.load_named, objects.from_numpy), names_function=True),
    "torch": Kind(objects.load_torch, names_function=True),
    "process": Kind(load_process, names_function=True),
    "onnx": Kind(load_onnx),
    "export": Kind(load_export),
    "model": Kind(recognisers.load_trained),
    "stgcn": Kind(partial(recognisers.load_published, "stgcn")),
    "msg3d": Kind(recognisers.load_msg3d, never_repeated=("people",)),
    "msg3d-bone": Kind(
        partial(recognisers.load_published, "msg3d", bones=True), never_repeated=("people",)
    ),
    "sgn": Kind(partial(recognisers.load_published, "sgn")),
}


def kind_and_function(text: str) -> tuple[str, str]:
    """The kind of a `KIND:WHERE`, and the function that it names, if that kind names one."""
    kind, _, where = text.partition(":")
    return kind, where.rpartition(":")[2] if kind in KINDS and KINDS[kind].names_function else ""


def load_victim(text: str, inputs: Inputs) -> Loaded:
    """The victim that a `--victim` flag names."""
    name, _, where = text.partition(":")
    if name not in KINDS or not where:
        raise ValueError(f"expected KIND:WHERE, where the kind is one of {', '.join(KINDS)}")
    kind = KINDS[name]
    return _repeating(kind.load(where, inputs), inputs, kind.never_repeated)


def as_victim(model: Any, inputs: Inputs) -> Loaded:
    """A `torch.nn.Module`, a JAX function, a NumPy function or a `Recogniser` as a victim."""
    return _repeating(objects.from_object(model, inputs), inputs)


def _repeating(loaded: Loaded, inputs: Inputs, never: tuple[str, ...] = ()) -> Loaded:
    if not (repeats := tuple(name for name in inputs.repeats if name not in never)):
        return loaded
    joints = len(one_person(inputs.skeleton)[0])
    return loaded._replace(function=Victim.of(with_repeats(loaded.function, repeats, joints)))
