"""Adversarial training in a PyTorch loop of your own, in three more lines.

Run it with `python examples/defend_torch.py`.
"""

import numpy as np
import torch

import basar_experiments  # added
from basar_experiments.data.synthetic import make_dataset

RADIUS, STEPS = 0.035, 200  # a joint's root-mean-square shift, in metres

data = make_dataset(per_class=16, frames=12)
motions, labels = (
    torch.from_numpy(data.take(np.arange(len(data))).positions),
    torch.tensor(data.labels),
)
training = torch.from_numpy(data.rows_of("train"))


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(57)
        self.hidden, self.head = torch.nn.Conv1d(57, 32, 3), torch.nn.Linear(32, 6)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        poses = (x - x[:, :, :1]).flatten(2).transpose(1, 2)
        return self.head(self.hidden(self.norm(poses)).relu().mean(2))


def train(defended: bool) -> Model:
    torch.manual_seed(0)
    model = Model()
    optimiser = torch.optim.Adam(model.parameters(), 0.003)
    perturbed = basar_experiments.defend(model, data, radius=RADIUS)  # added
    for step in range(STEPS):
        rows = training[torch.randperm(len(training))[:24]]
        x, y = motions[rows], labels[rows].long()
        x = perturbed(x, y, step / STEPS) if defended else x  # added
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(x), y).backward()
        optimiser.step()
    return model


robust = {}
for name in ("plain", "defended"):
    results, record = basar_experiments.measure(
        train(name == "defended"), data, attack="whitebox", queries=60
    )
    robust[name], clean = np.mean(results["distance"] > RADIUS), record["clean_accuracy"]
    print(f"{name}: {clean:.0%} of the test clips right, and under attack {robust[name]:.0%}")
assert robust["defended"] > robust["plain"] + 0.2
