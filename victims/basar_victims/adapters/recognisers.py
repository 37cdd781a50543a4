"""The project's own networks as victims: from `basar train`, or from a published checkpoint."""

from dataclasses import replace
from pathlib import Path

from basar_jax.victim.model import Victim
from basar_kinematics.skeletons import NTU, OPENPOSE
from basar_victims.checkpoints import read_checkpoint
from basar_victims.compatibility import check_class_names, check_sizes
from basar_victims.inputs import Inputs, Loaded, existing_file, one_person
from basar_victims.model_file import read_model
from basar_victims.recogniser import Ensemble, Recogniser


def fitted(recogniser: Recogniser, inputs: Inputs) -> Recogniser:
    """A recogniser for this data, or an error that says why it cannot be."""
    check_sizes(recogniser.config, inputs)
    return recogniser.for_prepared(inputs.prepared or recogniser.prepared).for_frames(inputs.frames)


def load_trained(where: str, inputs: Inputs) -> Loaded:
    model = read_model(existing_file(where))
    recogniser = fitted(model.recogniser(), inputs)
    if model.resampled not in (None, inputs.frames):
        raise ValueError(
            f"the model was trained with --frames={model.resampled}, but the data has "
            f"{inputs.frames}"
        )
    check_class_names(model.classes, inputs.classes)
    return Loaded(Victim.of(recogniser), (Path(where),), model.classes)


def load_published(network: str, where: str, inputs: Inputs, bones: bool = False) -> Loaded:
    file = existing_file(where)
    parents, people = one_person(inputs.skeleton)
    config, weights = read_checkpoint(network, file, parents, people)
    if network == "stgcn" and parents in (NTU.parents, OPENPOSE.parents):
        config = replace(config, people=max(2, people))  # trained with two; an empty one counts
    # On NTU, each was trained on what its own script makes of the raw clips.
    trained_on = "" if parents == NTU.parents else None
    recogniser = Recogniser(config, weights, bones, trained_on=trained_on)
    return Loaded(Victim.of(fitted(recogniser, inputs)), (file,))


def load_msg3d(where: str, inputs: Inputs) -> Loaded:
    """The joint stream, or `JOINT,BONE` for the sum of both."""
    if "," not in where or Path(where).exists():
        return load_published("msg3d", where, inputs)
    streams = [
        load_published("msg3d", file, inputs, bones)
        for file, bones in zip(where.split(",", 1), (False, True), strict=True)
    ]
    both = Ensemble(tuple(stream.function.function for stream in streams))  # type: ignore[misc]
    return Loaded(Victim.of(both), streams[0].files + streams[1].files)
