"""Read a data set from whatever a user has on disk."""

from collections import defaultdict
from pathlib import Path

from basar_experiments.data.annotations import read_annotations
from basar_experiments.data.dataset import Clips, Dataset
from basar_experiments.data.kinetics import read_kinetics_files
from basar_experiments.data.mocap import read_amc_files, read_bvh_files
from basar_experiments.data.npz import read_npz, write_npz
from basar_experiments.data.ntu import read_skeleton_files
from basar_experiments.data.prepared import read_ctrgcn, read_npy, read_sgn
from basar_experiments.data.resample import resampled
from basar_experiments.messages.errors import naming
from basar_experiments.storage.files import Arrays

__all__ = ["Clips", "Dataset", "read_dataset", "write_npz"]

ONE_CLIP_EACH = (".amc", ".bvh", ".skeleton", ".json")
WHOLE_SETS = (".npz", ".npy", ".pkl", ".pickle", ".h5", ".hdf5")


def read_dataset(path: str | Path, frames: int | None = None, protocol: str = "xsub") -> Dataset:
    """The clips in a file or folder, padded to one length or else resampled to `frames`.

    `protocol` chooses among NTU's standard splits: "xsub", "xview" or "xset".
    """
    path = Path(path)
    with naming(path):
        if not path.exists():
            raise ValueError("there is no such file or folder")
        data = _folder(path, protocol) if path.is_dir() else _file(path, protocol)
    return data if frames is None else resampled(data, frames)


def _file(path: Path, protocol: str) -> Dataset:
    suffix = path.suffix.lower()
    if suffix in ONE_CLIP_EACH:
        skeletons = _by_suffix(path.parent, "*")[".asf"] if suffix == ".amc" else []
        return _clip_files([path], path.parent, protocol, skeletons)
    if suffix == ".npz":
        arrays = Arrays(path)
        return (
            read_ctrgcn(arrays, path)
            if "x_test" in arrays or "x_train" in arrays
            else read_npz(arrays)
        )
    if suffix == ".npy":
        return read_npy(path)
    if suffix in (".pkl", ".pickle"):
        return read_annotations(path, protocol)
    if suffix in (".h5", ".hdf5"):
        return read_sgn(path)
    raise ValueError(
        f"its type is unknown: give a folder, or one of {' '.join(ONE_CLIP_EACH + WHOLE_SETS)}"
    )


def _folder(path: Path, protocol: str) -> Dataset:
    if (path / "run.json").is_file():
        return _file(path / "results.npz", protocol)
    found = _by_suffix(path, "**/*")
    kinds = [suffix for suffix in ONE_CLIP_EACH[:-1] if found[suffix]]
    if len(kinds) > 1:
        raise ValueError(f"it holds both {' and '.join(kinds)} files: give a folder with one kind")
    if kinds:
        return _clip_files(found[kinds[0]], path, protocol, found[".asf"])
    for name in ("val_data.npy", "val_data_joint.npy"):
        if (path / name).is_file():
            return read_npy(path / name)
    if found[".json"]:  # last, since any folder may have some stray JSON
        return _clip_files(found[".json"], path, protocol, [])
    raise ValueError(
        f"it holds no {', '.join(ONE_CLIP_EACH)} files; for other types, give the file itself"
    )


def _clip_files(files: list[Path], root: Path, protocol: str, skeletons: list[Path]) -> Dataset:
    suffix = files[0].suffix.lower()
    if suffix == ".amc":
        return read_amc_files(files, root, skeletons)
    if suffix == ".skeleton":
        return read_skeleton_files(files, root, protocol)
    return read_bvh_files(files, root) if suffix == ".bvh" else read_kinetics_files(files, root)


def _by_suffix(folder: Path, pattern: str) -> dict[str, list[Path]]:
    """The files in a folder, less hidden ones and those that macOS adds to archives."""
    found = defaultdict(list)
    for file in sorted(folder.glob(pattern)):
        parts = file.relative_to(folder).parts
        if not any(part.startswith(".") or part == "__MACOSX" for part in parts) and file.is_file():
            found[file.suffix.lower()].append(file)
    return found
