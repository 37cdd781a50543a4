"""basar demo [--out=DIR]

Makes up six kinds of human motion, trains a small recogniser on them, and attacks it. It needs
no file and no download."""

import itertools
from pathlib import Path

from absl import flags

from basar_experiments.commands.attack import attack
from basar_experiments.commands.train import train_and_save
from basar_experiments.data import write_npz
from basar_experiments.data.synthetic import make_dataset
from basar_experiments.messages import terminal
from basar_experiments.running.settings import Options, Settings
from basar_experiments.storage.run_folder import RunFolder
from basar_victims import Recipe

POSITIONAL = ()
DATA, MODEL = "demo_data.npz", "demo_model.safetensors"


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "out",
        None,
        "The folder for the results. By default, a new runs/demo-N.",
        flag_values=values,
    )


def main(values: flags.FlagValues) -> None:
    free = (path for n in itertools.count(1) if not (path := Path("runs", f"demo-{n}")).exists())
    out = Path(values.out) if values.out else next(free)
    settings = Settings(str(out / DATA), f"model:{out / MODEL}", queries=500, limit=16)
    if not (out / MODEL).exists():
        RunFolder(out).refuse_if_used()
        data = make_dataset()
        terminal.say(f"Made {len(data)} clips of {', '.join(data.classes)}")
        out.mkdir(parents=True, exist_ok=True)
        write_npz(out / DATA, data)
        train_and_save(data, "tcn", 0.5, Recipe(epochs=20), out / MODEL)
    attack(settings, out, Options())
    terminal.say(
        f"Try more: basar attack --data={settings.data} --victim={settings.victim} --target=wave "
        f"--out={out}-wave"
    )
