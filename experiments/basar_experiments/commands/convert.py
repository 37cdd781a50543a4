"""basar convert PATH --out=FILE

Converts a data set, or a finished run's adversarial motions. The name of --out chooses the format:
FILE.npz is basar's own layout, FILE.npy is (N, C, T, V, M) with a label file beside it, FILE.bvh is
one clip, and a name with no suffix is a folder of BVH files with sub-folders for splits and
classes."""

from pathlib import Path

from absl import flags

from basar_experiments.commands import data_flags, field_flags
from basar_experiments.data import write_npz
from basar_experiments.data.bvh_folder import captures, write_bvh_folder
from basar_experiments.data.stgcn import npy_files, write_npy
from basar_experiments.files import write_text
from basar_experiments.messages import terminal
from basar_experiments.messages.errors import naming
from basar_kinematics.formats import bvh_text

POSITIONAL = ("PATH",)


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string("out", None, "What to write. It must not exist yet.", flag_values=values)
    data_flags.define(values)


def main(values: flags.FlagValues, path: str) -> None:
    field_flags.require(values, "out")
    out = Path(values.out)
    suffix = out.suffix.lower()
    if suffix not in (".npz", ".npy", ".bvh", ""):
        raise flags.Error(f"--out={out} must end in .npz, .npy or .bvh, or have no suffix")
    for file in npy_files(out) if suffix == ".npy" else [out]:
        if file.is_file() or (file.is_dir() and any(file.iterdir())):
            raise ValueError(f"--out: {file} exists already: choose a new name, or delete it")
    data = data_flags.read(values, path)
    out.parent.mkdir(parents=True, exist_ok=True)
    with naming(path):
        if suffix == ".bvh":
            people = [capture for _, capture in captures(data, 0)]
            if len(data) > 1 or len(people) != 1:
                raise ValueError("a BVH file holds one clip of one person: give --out a folder")
            write_text(out, bvh_text(people[0]))
        else:
            {".npz": write_npz, ".npy": write_npy, "": write_bvh_folder}[suffix](out, data)
    frames, joints, channels = data.shape
    terminal.say(
        f"Wrote {out}: {len(data)} clips, {frames} frames, {joints} joints, {channels} channels"
    )
