"""basar attack --data=PATH --victim=KIND:WHERE --out=DIR

Finds, for each clip, the smallest change that fools the victim. If it is stopped, the same
command goes on from where it was, and with more --queries it goes further."""

from pathlib import Path

from absl import flags

from basar_experiments.commands import attack_flags, data_flags, run_flags
from basar_experiments.commands.telling import show_clean, show_summary
from basar_experiments.messages import terminal
from basar_experiments.report import write_report
from basar_experiments.running import runner
from basar_experiments.running.experiment import Experiment
from basar_experiments.running.settings import Options, Settings
from basar_experiments.running.share import do_share
from basar_experiments.running.sources import forget, load_experiment
from basar_experiments.storage.run_folder import RunFolder

POSITIONAL = ()
define, define_from = run_flags.define, attack_flags.define_users


def main(values: flags.FlagValues) -> None:
    for name in run_flags.AXES:
        if len(set(values[name].value or ())) > 1:
            raise flags.Error(f"--{name} is given more than once: use basar sweep for that")
    data_flags.require(values, "data", "victim", "out")
    forget()
    run_flags.settle_batch(values, [RunFolder(Path(values.out))])
    (settings,) = run_flags.cells(values)
    attack(settings, Path(values.out), run_flags.options(values))


def attack(settings: Settings, out: Path, options: Options) -> None:
    folder = RunFolder(out)
    if not carry_out(load_experiment(settings, options), folder, options):
        terminal.say("This share is done. The last one to finish writes the results.")
        return
    record = folder.record()
    assert record is not None
    show_summary(record, folder.results)
    terminal.say(f"Results: {out / 'results.npz'}")
    terminal.say(f"Report: {write_report(out)}")


def carry_out(experiment: Experiment, folder: RunFolder, options: Options, cell: int = 0) -> bool:
    """Do this process's share of a run, and say whether the run is now finished."""
    data_flags.show_reading(experiment.data)
    record = runner.plan(experiment, folder, options.expect_accuracy)
    show_clean(record)
    done, (*smaller, budget) = folder.done(experiment.shards), record["budgets"]
    if "summary" in record:
        terminal.say("Loaded: this run was finished before, and its victim still answers the same")
    else:
        terminal.say(
            f"Attacking {len(experiment.rows):,} clips with up to {budget:,} queries each"
            + (f", going on from {smaller[-1]:,}" if smaller else "")
            + (f"; {sum(done)} of {len(done)} shards were done before" if any(done) else "")
        )
    return do_share(experiment, folder, options.share, cell, experiment.settings.attack)
