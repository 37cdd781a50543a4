"""A recogniser whose preprocessing lives outside its networks, as CTR-GCN's does.

Its feeder crops and resizes each clip, and its joint and bone networks' scores are added. All of
that is part of the victim, so it goes into the module that basar attacks.
"""

import torch
import torch_model
from torch import nn

PARENTS = [0, 0, 1, 2, 3, 2, 5, 6, 0, 8, 9, 10, 2, 12, 13, 0, 15, 16, 17]  # the root is its own


def crop_and_resize(x: torch.Tensor, keep: float = 0.95, frames: int = 16) -> torch.Tensor:
    """The middle of each clip's own frames, resized. Testing uses no random crop."""
    clips = []
    for clip in x:
        length = int(clip.abs().sum((0, 2, 3)).count_nonzero())
        margin = int((1 - keep) * length / 2)
        rows = clip[:, margin : length - margin].permute(0, 2, 3, 1)  # (C, V, M, T)
        resized = nn.functional.interpolate(rows.flatten(1, 2), frames, mode="linear")
        clips.append(resized.unflatten(1, rows.shape[1:3]).permute(0, 3, 1, 2))
    return torch.stack(clips)


def bones(x: torch.Tensor) -> torch.Tensor:
    return x - x[:, :, :, PARENTS]


class Ensemble(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.joint = torch_model.build("runs/example/joint.pt")
        self.bone = torch_model.build("runs/example/bone.pt")

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = crop_and_resize(x)
        return self.joint(x) + self.bone(bones(x))
