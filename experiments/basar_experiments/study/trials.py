"""Which clips each study shows, and on which side."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from basar_experiments.analysis.attempts import grouped
from basar_experiments.runs.finished import Run

ORIGINAL, ADVERSARIAL = 0, 1
PER_CONTROL = 5  # one control is added for this many trials


class Sample(NamedTuple):
    """One fooled clip of one run. `classes` holds None for a class that has no name."""

    run: Run
    row: int
    classes: tuple[str | None, ...]

    def __getattr__(self, column: str) -> Any:
        return self.run.columns[column][self.row]

    @property
    def class_names(self) -> tuple[str, ...]:
        """The true class's name and that of the victim's answer, or none if either lacks one."""
        numbers = self.label, self.adversarial_label
        names = tuple(
            name for n in numbers if 0 <= n < len(self.classes) and (name := self.classes[n])
        )
        return names if len(set(names)) == 2 else ()

    @property
    def valid(self) -> bool:
        """Whether it is on the manifold. In 2-D, which has none: whether it was projected."""
        return self.run.valid if np.isnan(self.on_manifold) else bool(self.on_manifold)


class Trial(NamedTuple):
    """The motions from left to right, the buttons, and what each of the buttons means."""

    shown: tuple[tuple[Sample, int], ...]
    options: tuple[str, ...]
    meanings: tuple[str, ...]
    control: bool


def deceitfulness(samples: Sequence[Sample], count: int, rng: np.random.Generator) -> list[Trial]:
    """One motion: is it the true class, or the one that the victim was made to see?"""
    projected = [sample for sample in samples if sample.run.valid] or samples
    trials = []
    for control, chosen in _choose([(s,) for s in projected if s.class_names], count, rng):
        for (sample,), order in zip(chosen, _sides(len(chosen), rng), strict=True):
            labels = sample.class_names
            shown = ((sample, ORIGINAL if control else ADVERSARIAL),)
            trials.append(
                Trial(shown, labels[::order], ("true class", "other class")[::order], control)
            )
    return trials


def naturalness(samples: Sequence[Sample], count: int, rng: np.random.Generator) -> list[Trial]:
    """The same clip attacked with projection and without: which looks more natural?"""
    alike = grouped(samples, lambda s: (s.run.data, s.run.victim, s.run.goal, s.names)).values()
    kinds = (grouped(own, lambda sample: sample.run.valid) for own in alike)
    pairs = [(kind[True][0], kind[False][0]) for kind in kinds if len(kind) == 2]
    trials = []
    for control, chosen in _choose(pairs, count, rng):
        for (projected, free), order in zip(chosen, _sides(len(chosen), rng), strict=True):
            shown = tuple((s, ADVERSARIAL) for s in (projected, projected if control else free))[
                ::order
            ]
            meanings = (*("projected", "not projected")[::order], "cannot tell")
            trials.append(Trial(shown, ("Left", "Right", "I cannot tell"), meanings, control))
    return trials


def indistinguishability(
    samples: Sequence[Sample], count: int, rng: np.random.Generator
) -> list[Trial]:
    """The original on the left, as the participant is told: does the right one differ?"""
    options, meanings = ("They look the same", "I see a difference"), ("same", "different")
    return [
        Trial(
            ((sample, ORIGINAL), (sample, ORIGINAL if control else ADVERSARIAL)),
            options,
            meanings,
            control,
        )
        for control, chosen in _choose([(sample,) for sample in samples], count, rng)
        for (sample,) in chosen
    ]


def _choose(
    items: Sequence[tuple[Sample, ...]], count: int, rng: np.random.Generator
) -> list[tuple[bool, list]]:
    """The trials' items, equally many for each victim and kind of run, and then the controls'.

    No clip is taken twice, from any run: a participant would know it the second time.
    """
    groups = grouped(items, lambda item: (item[0].run.victim, item[0].run.valid)).values()
    taken: set[tuple[str, int]] = set()

    def fresh(own: list[tuple[Sample, ...]]) -> Iterator[tuple[Sample, ...]]:
        for i in rng.permutation(len(own)):
            if (clip := (str(own[i][0].names), int(own[i][0].label))) not in taken:
                taken.add(clip)
                yield own[i]

    # The groups draw in turns, and the one with the least choice draws first.
    turns = itertools.zip_longest(*map(fresh, sorted(groups, key=len)))
    dealt = [item for turn in turns for item in turn if item is not None]
    count = min(count, max(1, len(dealt) * PER_CONTROL // (PER_CONTROL + 1)))
    return [(False, dealt[:count]), (True, dealt[count:][: -(-count // PER_CONTROL)])]


def _sides(count: int, rng: np.random.Generator) -> list[int]:
    """1 to keep an order and -1 to reverse it, equally often."""
    return rng.permutation(np.resize([1, -1], count)).tolist()
