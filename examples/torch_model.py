"""A PyTorch recogniser with `(N, C, T, V, M)` input, standing in for yours."""

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, joints: int = 19, classes: int = 6) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.BatchNorm1d(3 * joints),
            nn.Conv1d(3 * joints, 32, 5, padding=2),
            nn.ReLU(),
            nn.Dropout(0.2),
            nn.Conv1d(32, classes, 5, padding=2),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        people = x.permute(0, 4, 1, 3, 2).flatten(2, 3)  # (N, M, C·V, T)
        return self.layers(people.flatten(0, 1)).mean(2).unflatten(0, (-1, x.shape[4])).mean(1)


def build(path: str = "runs/example/plain.pt") -> nn.Module:
    model = Net()
    model.load_state_dict(torch.load(path, weights_only=True))
    return model
