"""The networks, by name."""

from basar_victims.networks.config import Config, Network
from basar_victims.networks.msg3d import MSG3D
from basar_victims.networks.sgn import SGN
from basar_victims.networks.stgcn import STGCN
from basar_victims.networks.tcn import TCN

NETWORKS: dict[str, Network] = {"tcn": TCN, "stgcn": STGCN, "msg3d": MSG3D, "sgn": SGN}

__all__ = ["NETWORKS", "Config", "Network"]
