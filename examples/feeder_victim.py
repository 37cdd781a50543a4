"""A model behind its NumPy feeder: as it is, for labels and scores, and ported, for gradients."""

import numpy as np
import torch
import torch_model
from feeder import NECK, Feeder
from torch import nn

model = torch_model.build("runs/example/fed.pt").eval()


def predict(x: np.ndarray) -> np.ndarray:
    feeder = Feeder(x, labels=np.zeros(len(x)))
    batch = np.stack([feeder[i][0] for i in range(len(x))])
    with torch.no_grad():
        return model(torch.from_numpy(batch)).numpy()


class WithFeeder(nn.Module):
    """The same victim, with every step that computes on positions in PyTorch."""

    def __init__(self) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(torch.stack([feed(clip) for clip in x]))


def feed(clip: torch.Tensor, keep: float = 0.9, window: int = 16) -> torch.Tensor:
    length = int(clip.abs().sum((0, 2, 3)).count_nonzero())  # an index needs no gradient
    margin = round((1 - keep) * length / 2)
    clip = clip[:, margin : length - margin]

    clip = clip - clip[:, :1, :1, :1]
    clip = clip / clip[:, 0, NECK, 0].norm()  # a scale does: keep it a tensor

    size = (window, *clip.shape[2:])
    return nn.functional.interpolate(clip[None], size, mode="trilinear", align_corners=True)[0]
