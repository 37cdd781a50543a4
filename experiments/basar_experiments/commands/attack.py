"""basar attack --data=PATH --victim=KIND:WHERE --out=DIR

Finds, for each clip, the smallest change that fools the victim. If it is stopped, the same
command goes on from where it was."""

from pathlib import Path
from typing import Any

from absl import flags

from basar_experiments.commands import data_flags, run_flags
from basar_experiments.messages import terminal
from basar_experiments.report import write_report
from basar_experiments.running import clean, runner
from basar_experiments.running.experiment import Experiment, forget
from basar_experiments.running.settings import Options, Settings
from basar_experiments.running.summary import METRICS, show
from basar_experiments.storage.run_folder import RunFolder

POSITIONAL = ()
define = run_flags.define


def main(values: flags.FlagValues) -> None:
    for name in run_flags.AXES:
        if len(set(values[name].value or ())) > 1:
            raise flags.Error(f"--{name} is given more than once: use basar sweep for that")
    (settings,) = run_flags.cells(values)
    attack(settings, Path(values.out), run_flags.options(values))


def attack(settings: Settings, out: Path, options: Options) -> None:
    forget()
    folder = RunFolder(out)
    if not carry_out(Experiment(settings, options.timeout), folder, options):
        terminal.say("This share is done. The last one to finish writes the results.")
        return
    record = folder.record()
    assert record is not None
    show_summary(record)
    terminal.say(f"Results: {out / 'results.npz'}")
    terminal.say(f"Report: {write_report(out)}")


def carry_out(experiment: Experiment, folder: RunFolder, options: Options, cell: int = 0) -> bool:
    """Do this process's share of a run, and say whether the run is now finished."""
    record = runner.plan(experiment, folder, options.expect_accuracy)
    show_clean(record)
    data_flags.show_dropped(experiment.data)
    terminal.say(
        f"Attacking {len(experiment.rows):,} clips with up to {experiment.settings.queries:,} "
        "queries each"
    )
    part, parts = options.share
    waiting = [
        s for s in range(experiment.shards) if (cell + s) % parts == part and not folder.has(s)
    ]
    if waiting:
        _attack_shards(experiment, folder, waiting)
    return runner.finish(experiment, folder)


def _attack_shards(experiment: Experiment, folder: RunFolder, shards: list[int]) -> None:
    left = {shard: len(experiment.places(shard)) * experiment.settings.queries for shard in shards}
    total = sum(left.values())
    with terminal.progress_bar(experiment.settings.attack, total) as update:

        def progress(queries: int) -> None:
            update(total - sum(left.values()) + queries)

        # First whatever no other process is busy with; then wait for the rest.
        for wait in (False, True):
            for shard in list(left):
                if runner.attack_shard(experiment, folder, shard, wait, progress):
                    del left[shard]
        progress(0)


def show_clean(record: dict[str, Any], prefix: str = "") -> None:
    split = "" if record["clean_split"] == "all" else f"{record['clean_split']} "
    terminal.say(
        f"{prefix}Clean accuracy: {record['clean_accuracy']:.1%} of {record['clean_clips']} "
        f"{split}clips"
    )
    if record["near_chance"]:
        terminal.warn(f"{prefix}that accuracy is near chance. {clean.CAUSES}")
    if record["unsteady"]:
        terminal.warn(
            f"{prefix}the victim's answers change between identical calls, so results are put to a "
            "vote"
        )


def show_summary(record: dict[str, Any]) -> None:
    summary = record["summary"]
    on_surrogate = summary["surrogate_success_rate"]
    fooled = summary["statuses"].get("fooled", 0)
    terminal.table(
        ("", "value"),
        [
            ("clips", summary["clips"]),
            *((f"- {status.replace('_', ' ')}", n) for status, n in summary["statuses"].items()),
            (
                f"success ({fooled} of {summary['attacked']} attacked)",
                show("success_rate", summary["success_rate"]),
            ),
            *(
                [("success on the surrogate", show("success_rate", on_surrogate))]
                if on_surrogate is not None
                else []
            ),
            *((title, show(name, summary[name])) for name, title in METRICS.items()),
            ("queries in all", f"{summary['queries']:,}"),
            ("seconds attacking", f"{record['seconds']:,.1f}"),
            ("seconds compiling", f"{record['compile_seconds']:,.1f}"),
        ],
    )
    if summary["unsteady_clips"]:
        terminal.warn(
            f"the victim's answers changed between identical calls on {summary['unsteady_clips']} "
            f"clips; their results had to win a vote of {record['settings']['votes']} (--votes)"
        )
    if record["loose_joints"]:
        terminal.say(f"Limits that exclude nothing: {', '.join(record['loose_joints'])}")
