"""Writes what the PyTorch examples need, to runs/example: a data set and four checkpoints."""

from pathlib import Path

import numpy as np
import torch
from feeder import Feeder
from torch_ensemble import bones, crop_and_resize
from torch_model import Net

from basar_experiments.data import write_npz
from basar_experiments.data.synthetic import make_dataset

folder, data = Path("runs/example"), make_dataset(per_class=20, frames=20)
folder.mkdir(parents=True, exist_ok=True)
write_npz(folder / "data.npz", data)

rows = np.flatnonzero(data.split == "train")
x = torch.from_numpy(data.take(rows).positions).permute(0, 3, 1, 2)[..., None]
y = torch.from_numpy(data.labels[rows]).long()
torch.manual_seed(0)
for name, inputs in {
    "plain": x,
    "joint": crop_and_resize(x),
    "bone": bones(crop_and_resize(x)),
    "fed": torch.from_numpy(np.stack([clip for clip, _ in Feeder(x.numpy(), y)])),
}.items():
    model = Net()
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(80):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs), y).backward()
        optimiser.step()
    torch.save(model.state_dict(), folder / f"{name}.pt")
