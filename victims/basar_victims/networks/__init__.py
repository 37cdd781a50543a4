"""The networks, by name."""

from basar_victims.networks.agcn import AGCN
from basar_victims.networks.config import Config, Network
from basar_victims.networks.hrnn import HRNN
from basar_victims.networks.msg3d import MSG3D
from basar_victims.networks.sgn import SGN
from basar_victims.networks.stgcn import STGCN
from basar_victims.networks.tcn import TCN

NETWORKS: dict[str, Network] = {
    "tcn": TCN,
    "stgcn": STGCN,
    "msg3d": MSG3D,
    "sgn": SGN,
    "hrnn": HRNN,
    "agcn": AGCN,
}

__all__ = ["NETWORKS", "Config", "Network"]
