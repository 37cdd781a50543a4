"""basar sweep --data=PATH --victim=KIND:WHERE --out=DIR

Runs every combination of the repeated flags --data, --victim, --attack, --target and --seed, one
run folder each. If it is stopped, the same command goes on from where it was."""

from pathlib import Path

import numpy as np
from absl import flags

from basar_experiments.commands import attack_flags, run_flags
from basar_experiments.commands.attack import carry_out
from basar_experiments.commands.telling import show_cautions, show_clean
from basar_experiments.messages import terminal
from basar_experiments.messages.errors import describe
from basar_experiments.report import attempts, statistics, write_report
from basar_experiments.report.tables import span
from basar_experiments.running import cluster, selection
from basar_experiments.running.settings import Options, Settings
from basar_experiments.running.sources import forget, load_data, load_experiment
from basar_experiments.running.summary import show, summarise
from basar_experiments.storage import sweep_folder
from basar_experiments.storage.run_folder import RunFolder

POSITIONAL = ()
define_from = attack_flags.define_users
COLUMNS = {
    "success_rate": "success",
    "l": "l",
    "delta_a": "Δa",
    "on_manifold": "OM",
}


def define(values: flags.FlagValues) -> None:
    run_flags.define(values)
    flags.DEFINE_bool("dry_run", False, "Only list the cells and their cost.", flag_values=values)
    run_flags.define_ray(values)


def main(values: flags.FlagValues) -> int:
    forget()
    settings, options, out = run_flags.cells(values), run_flags.options(values), Path(values.out)
    ray = run_flags.ray(values)
    names = sweep_folder.cell_names(settings)
    folders = [RunFolder(out / name) for name in names]
    run_flags.settle_batch(values, folders, here=not ray)
    cells = list(zip(run_flags.cells(values), folders, strict=True))
    if values.dry_run:
        _list(cells)
        return 0
    sweep_folder.claim(out, run_flags.shared(values), names)
    errors = cluster.carry_out(ray, cells, options) if ray else _here(cells, options)

    _show(cells, errors, ray is not None)
    if any(folder.has_results for _, folder in cells):
        terminal.say(f"Report: {write_report(out)}")
    for number, error in sorted(errors.items()):
        terminal.warn(f"{names[number]}: {error}", "error")
    return 1 if errors else 0


def _show(cells: list[tuple[Settings, RunFolder]], errors: dict[int, str], clean: bool) -> None:
    """Each cell's figures and cautions; with `clean`, its clean accuracy too."""
    radii, lines, finished = cells[0][0].radius or (), [], {}
    for number, (_, folder) in enumerate(cells):
        name = folder.path.name
        if number in errors or not folder.finished:
            lines.append([name, "failed" if number in errors else "unfinished"])
            continue
        record, results = folder.finished_record() or {}, folder.results
        if clean:
            show_clean(record, f"{name}: ")
        rows = finished[name] = attempts.of_results(record, results)
        robust = (statistics.robust_accuracy(rows, radius) for radius in radii)
        summary = summarise(results)
        lines.append(
            [
                name,
                show("success_rate", statistics.accuracy(rows).mean),
                span(statistics.quantile(rows)),
                *(span([end.mean for end in ends], "{:.1%}".format) for ends in robust),
                *(show(key, summary[key]) for key in COLUMNS),
            ]
        )
    robust_at = (f"robust at {radius:g}" for radius in radii)
    terminal.table(("cell", "accuracy", "median distance", *robust_at, *COLUMNS.values()), lines)
    terminal.say("The median counts misclassified clips, at 0. l, Δa and OM are over fooled clips.")
    for name, rows in finished.items():
        show_cautions(rows, f"{name}: ")


def _here(cells: list[tuple[Settings, RunFolder]], options: Options) -> dict[int, str]:
    errors = {}
    for number, (settings, folder) in enumerate(cells):
        terminal.say(f"Cell {number + 1} of {len(cells)}: {folder.path.name}")
        try:
            carry_out(load_experiment(settings, options), folder, options, number)
        except Exception as error:  # whatever it is, the other cells still run
            errors[number] = describe(error)
            terminal.say(f"It failed: {errors[number]}")
    return errors


def _list(cells: list[tuple[Settings, RunFolder]]) -> None:
    rows, total = [], 0
    for settings, folder in cells:
        data = load_data(settings)
        clips = len(
            selection.choose_targets(data, selection.choose_clips(data, settings), settings)
        )
        sizes = np.diff([*range(0, clips, settings.batch), clips])
        record, run = folder.record(), folder.finished_record()
        current = record is not None and record["settings"]["queries"] >= settings.queries
        left = int(sizes[~np.array(folder.done(len(sizes)))].sum()) if current else clips
        queries = left * max(settings.queries - (run["settings"]["queries"] if run else 0), 0)
        total += queries
        rows.append((folder.path.name, clips, left, f"{queries:,}"))
    terminal.table(("cell", "clips", "clips left", "queries, at most"), rows)
    count = "1 cell" if len(cells) == 1 else f"{len(cells)} cells"
    terminal.say(f"{count}, at most {total:,} queries, and a clean-accuracy pass for each new cell")
