"""Do one process's share of a planned run, with a progress bar."""

from basar_experiments.messages import terminal
from basar_experiments.runs import runner
from basar_experiments.runs.experiment import Experiment
from basar_experiments.runs.folder import RunFolder


def do_share(experiment: Experiment, folder: RunFolder, share: str, cell: int, title: str) -> bool:
    """Whether the run is finished afterwards. `share` is "I/N", of runs numbered by `cell`."""
    part, parts = map(int, share.split("/"))
    done = folder.done(experiment.shards)
    waiting = [s for s in range(len(done)) if (cell + s) % parts == part and not done[s]]
    if waiting:
        _attack_shards(experiment, folder, waiting, title)
    return runner.finish(experiment, folder)


def _attack_shards(
    experiment: Experiment, folder: RunFolder, shards: list[int], title: str
) -> None:
    left = {shard: len(experiment.places(shard)) * experiment.settings.queries for shard in shards}
    total = sum(left.values())
    with terminal.progress_bar(title, total) as update:

        def progress(queries: int) -> None:
            update(total - sum(left.values()) + queries)

        # First whatever no other process is busy with; then wait for the rest.
        for wait in (False, True):
            for shard in list(left):
                if runner.attack_shard(experiment, folder, shard, wait, progress):
                    del left[shard]
        progress(0)
