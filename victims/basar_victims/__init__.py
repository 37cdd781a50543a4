"""Recognisers to attack: the paper's networks, their training, and adapters for other models."""

from basar_victims.adapters.exported import export_victim
from basar_victims.adapters.pytorch import torch_victim
from basar_victims.checkpoints import load_network
from basar_victims.inputs import Inputs, Loaded
from basar_victims.loading import as_victim, load_victim
from basar_victims.model_file import load_model, read_model
from basar_victims.networks import Config
from basar_victims.recogniser import Recogniser
from basar_victims.training import Recipe, TrainState, apply, init, train, train_step

__all__ = [
    "Config",
    "Inputs",
    "Loaded",
    "Recipe",
    "Recogniser",
    "TrainState",
    "apply",
    "as_victim",
    "export_victim",
    "init",
    "load_model",
    "load_network",
    "load_victim",
    "read_model",
    "torch_victim",
    "train",
    "train_step",
]
