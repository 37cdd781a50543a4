"""An assessment from Python: models and a data set go in, and an object comes out."""

import shutil
import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from basar_experiments.assessing import folder, page, protocol, stages
from basar_experiments.assessing.assessed import Assessed
from basar_experiments.assessing.assessment import Assessment
from basar_experiments.data import Dataset
from basar_experiments.messages.terminal import plain
from basar_experiments.report import statistics
from basar_experiments.report.page import TEMPLATES
from basar_experiments.running.in_memory import experiment_of
from basar_experiments.running.settings import Options
from basar_experiments.storage.run_folder import ASSESSMENT
from basar_kinematics import Manifold, read_limits


class Findings:
    """What `assess` found. It displays as the verdict, a table and the warnings.

    A `victim` is a name or a place among the models, and may be left out if there is only one.

    Attributes:
        record: The content of `assessment.json`.
        warnings: Each victim's codes, by its name.
        harder_to_fool: Pairs of names, of which the first is harder to fool than the second.
    """

    def __init__(self, assessment: Assessment, home: Path) -> None:
        self._assessment, self._home = assessment, home
        self.record, victims = assessment.record(home), assessment.victims
        self.warnings = {victim.name: list(victim.warnings) for victim in victims}
        pairs = assessment.harder_to_fool
        self.harder_to_fool = [(victims[i].name, victims[j].name) for i, j in pairs]

    def robust_accuracy(
        self, radius: float, victim: str | int | None = None, access: str | None = None
    ) -> float:
        """The share of clips that are classified rightly and were not fooled within the radius.

        An unresolved clip counts as fooled. With `access`, only that level and lower ones count.
        """
        return statistics.robust_accuracy(self._find(victim).best(access), radius)[0].mean

    def results(self, victim: str | int | None = None) -> dict[str, np.ndarray]:
        """The arrays of its `results.npz`: each clip's nearest motion, its distance, and more."""
        return self._find(victim).results()

    def write_report(self, out: str | Path) -> Path:
        """Save the whole assessment in a folder, as the command would. Returns the page's path."""
        out = Path(out).expanduser().resolve()
        if out != self._home:
            if not ((out / ASSESSMENT).exists() and folder.read(out / ASSESSMENT) == self.record):
                folder.refuse_if_used(out)
            shutil.copytree(self._home, out, dirs_exist_ok=True)
        return page.write_report(self._assessment, out)

    def _find(self, victim: str | int | None) -> Assessed:
        victims = self._assessment.victims
        for place, own in enumerate(victims):
            if victim in (place, own.name) or (victim is None and len(victims) == 1):
                return own
        raise ValueError(f"victim must be one of {list(self.warnings)}, not {victim!r}")

    def __repr__(self) -> str:
        assessment = self._assessment
        table = [[*map(plain, row)] for row in assessment.table()]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        rows = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
        warnings = (plain(f"{code}: {text}") for code, text in assessment.warnings().items())
        return "\n".join(
            [*map(plain, assessment.headline()), "Median distances:", *rows, *warnings]
        )

    def _repr_html_(self) -> str:
        return TEMPLATES.get_template("verdict.html").render(assessment=self._assessment)


def assess(
    model: Any,
    data: Dataset,
    *,
    access: str = "gradients",
    out: str | Path | None = None,
    limits: Manifold | str | Path | None = None,
    expect_accuracy: float | None = None,
    chunk: int | None = None,
    **flags: Any,
) -> Findings:
    """`basar assess` on objects.

    Args:
        model: A `torch.nn.Module`, or a JAX or NumPy function. To compare several, a list of them,
            or a dictionary by their names.
        access: The most that the attacks may use: "labels", "scores" or "gradients".
        out: A folder to work in, so that the same call goes on after a stop. By default it is a
            temporary one, which lasts as long as the result.
        limits: A `Manifold`, or a file of joint limits. By default they are fitted to the data.
        flags: `distance`, `radius`, `target`, `reject`, `clips`, `limit`, `split`, `seed`, `batch`
            and `layout`, as the command has them.
    """
    _check(data, access, flags)
    if isinstance(model, Mapping) and not callable(model):
        named = [(str(name), own) for name, own in model.items()]
    else:
        models = model if isinstance(model, list | tuple) and not callable(model) else [model]
        named = [(getattr(own, "__name__", type(own).__name__), own) for own in models]
    if not named:
        raise ValueError("there is no model to assess")
    if isinstance(limits, str | Path):
        limits = read_limits(Path(limits).expanduser())
    given = [(name, experiment_of(own, data, None, limits, chunk, **flags)) for name, own in named]

    home = Path(tempfile.mkdtemp(prefix="basar-") if out is None else out).expanduser().resolve()
    try:
        assessment = stages.carry_out(given, home, access, Options(expect_accuracy))
        assert assessment is not None
        findings = Findings(assessment, home)
    except BaseException:
        if out is None:
            shutil.rmtree(home)
        raise
    if out is None:
        weakref.finalize(findings, shutil.rmtree, home, ignore_errors=True)
    else:
        findings.write_report(home)
    return findings


def _check(data: Any, access: str, flags: Mapping[str, Any]) -> None:
    """What the command's parser would refuse."""
    if not isinstance(data, Dataset):
        raise ValueError("data must be a Dataset: make one with Dataset.from_arrays(x, labels, …)")
    protocol.up_to(access)
    if unknown := sorted(set(flags) - {*folder.SHARED, "radius"}):
        raise ValueError(f"{unknown[0]!r} is not a setting of assess, whose protocol is fixed")
    for name in ("limit", "batch", "radius"):
        values = np.atleast_1d(1 if flags.get(name) is None else flags[name])
        if not (values.size and np.all((values > 0) & np.isfinite(values))):
            raise ValueError(f"{name} must be above 0, not {flags[name]}")
    if (clips := flags.get("clips")) is not None and (not len(clips) or flags.get("limit")):
        raise ValueError("clips needs at least one name, and cannot go with limit")
