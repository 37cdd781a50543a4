"""What makes two runs the same run, so that a folder never mixes them."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from basar_experiments.data import Dataset
from basar_experiments.running import vetting
from basar_experiments.running.attack_settings import find_attack, short_name, traits
from basar_experiments.running.experiment import Experiment, per_dataset
from basar_experiments.storage.files import fingerprint
from basar_experiments.storage.run_folder import RunFolder
from basar_victims.loading import kind_and_function

# Files may move, so their contents are compared instead.
BY_CONTENT = ("data", "surrogate", "limits", "skeleton", "labels", "classes")
DIFFERS = {"annotation": "the data's names, labels, classes, splits or skeleton differ"}


@per_dataset
def _data_fingerprints(data: Dataset) -> dict[str, str]:
    # Folders' names give classes and splits, and no file's contents show those.
    columns = [column.tolist() for column in (data.names, data.labels, data.split)]
    annotation = json.dumps([columns, len(data.classes), data.skeleton.parents, data.shape])
    return {
        "data": fingerprint(data.files),
        "annotation": hashlib.sha256(annotation.encode()).hexdigest(),
    }


def describe(experiment: Experiment) -> dict[str, Any]:
    """The part of a run's record that says which run it is."""
    settings, surrogate = experiment.settings, experiment.surrogate
    values = settings.record() | {"protocol": experiment.data.protocol}  # only where it applied
    description: dict[str, Any] = {
        "settings": values,
        "threat": {
            "distance": settings.distance,
            "valid": values["project"],
            "radius": settings.radius,
            "reject": experiment.reject,
        },
        "attack": traits(experiment.attack),
        "fingerprints": _data_fingerprints(experiment.data)
        | {
            "victim": fingerprint(experiment.victim.files),
            "limits": fingerprint([Path(settings.limits)] if settings.limits else []),
            "surrogate": fingerprint(surrogate.files if surrogate else ()),
            "attack": fingerprint(find_attack(settings.attack).files),
        },
    }
    if settings.replay:
        description["fingerprints"]["replay"] = fingerprint([Path(settings.replay)])
    if settings.spare_converged:
        description["spare_converged"] = True
    return json.loads(json.dumps(description))


def require_same_run(experiment: Experiment, folder: RunFolder, record: Mapping[str, Any]) -> None:
    """Refuse another run's folder. One with a smaller budget is this run, not yet at its end."""
    own = describe(experiment)
    was, now = (_comparable(r["settings"]) for r in (record, own))
    differences = changed_settings(was, now | {"protocol": now["protocol"] or was["protocol"]})
    differences += [
        DIFFERS.get(key, f"the {key} file differs")
        for key, value in record["fingerprints"].items()
        if own["fingerprints"].get(key) != value
    ]
    if differences:
        raise ValueError(
            f"--out: {folder.path} holds another run ({'; '.join(differences)}): choose a new "
            "folder"
        )


def changed_settings(was: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [
        f"--{key} was {was.get(key)}, now {value}"
        for key, value in now.items()
        if (value < was[key] if key == "queries" else value != was.get(key))
    ]


def require_same_victim(
    experiment: Experiment, folder: RunFolder, record: Mapping[str, Any]
) -> None:
    """Ask the victim again: its files may be the same, and the weights that they load not."""
    signature, stored = record["signature"], folder.some_rows()
    if stored is not None:
        places = {name: row for row, name in enumerate(experiment.data.names.tolist())}
        rows = [places.get(name, -1) for name in stored["names"].tolist()]
        if -1 in rows or (experiment.data.labels[rows] != stored["label"]).any():
            raise ValueError(
                f"--out: {folder.path} holds another run ({DIFFERS['annotation']}): choose a new "
                "folder"
            )
    same = signature is None or vetting.answers_as(experiment, vetting.Signature(**signature))
    if not (same and (stored is None or vetting.results_hold(experiment, stored))):
        raise ValueError(
            f"--out: {folder.path} holds a run on another model: --victim="
            f"{experiment.settings.victim} no longer answers as it did, so its weights or its code "
            "have changed. Choose a new folder"
        )


def _comparable(settings: Mapping[str, Any]) -> dict[str, Any]:
    kind, function = kind_and_function(settings["victim"])
    plain = {key: value for key, value in settings.items() if key not in BY_CONTENT}
    surrogate = kind_and_function(settings["surrogate"] or "")
    return plain | {
        "victim": f"{kind}:…{function}",
        "surrogate": ":…".join(surrogate),
        "attack": short_name(settings["attack"]),
    }
