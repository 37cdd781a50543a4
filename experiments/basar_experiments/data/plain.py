"""A plain `.npy` array, with `--data_layout` to name its axes and `--labels` for its classes."""

from dataclasses import replace

from basar_experiments.data.arrays import arranged, stacked
from basar_experiments.data.dataset import Dataset
from basar_experiments.data.labels import UNLABELLED
from basar_experiments.data.options import Options, Source, open_npy, read_labels
from basar_experiments.data.repeats import without_repeats


def read_plain(source: Source, options: Options) -> Dataset:
    array = open_npy(source.file)
    if not options.layout:
        raise ValueError(
            f"it is an array {array.shape}, which does not name its axes: give --data_layout, such "
            "as NTVC (clips, frames, joints, channels) or NCTVM (M is people), and --labels=FILE"
        )
    x = arranged(array, options.layout, options)
    if options.labels:
        labels, names = read_labels(options.labels, len(x), options)
    elif len(x) == 1:
        labels, names = [UNLABELLED], [source.file.stem]
    else:
        raise ValueError(f"its {len(x)} clips have no labels: give --labels=FILE")
    data = stacked(x.__getitem__, len(x), labels, options, {"names": names})
    return without_repeats(replace(data, files=(source.file,)), x.__getitem__)
