"""ST-GCN in plain PyTorch, with the published checkpoints' names: the yardstick for our speed."""

import torch
from torch import nn

WIDTHS = (64, 64, 64, 64, 128, 128, 128, 256, 256, 256)


class Block(nn.Module):
    def __init__(self, before: int, after: int, first: bool) -> None:
        super().__init__()
        stride = (2 if before != after and not first else 1, 1)
        self.first = first
        self.gcn = nn.ModuleDict({"conv": nn.Conv2d(before, 3 * after, 1)})
        over_time = nn.Conv2d(after, after, (9, 1), stride, (4, 0))
        self.tcn = nn.Sequential(
            nn.BatchNorm2d(after), nn.ReLU(inplace=True), over_time, nn.BatchNorm2d(after)
        )
        projection = (
            (nn.Conv2d(before, after, 1, stride), nn.BatchNorm2d(after)) if stride[0] > 1 else ()
        )
        self.residual = nn.Sequential(*projection)

    def forward(self, x: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
        mixed = torch.einsum("nkctv,kvw->nctw", self.gcn["conv"](x).unflatten(1, (3, -1)), edges)
        h = self.tcn(mixed.contiguous())
        return torch.relu_(h if self.first else h + self.residual(x))


class STGCN(nn.Module):
    """Takes `(N, C, T, V, M)`."""

    def __init__(self, graph: torch.Tensor, classes: int, width: float = 1) -> None:
        super().__init__()
        widths = [round(width * channels) for channels in WIDTHS]
        self.register_buffer("A", graph)
        self.data_bn = nn.BatchNorm1d(3 * graph.shape[1])
        sizes = enumerate(zip((3, *widths), widths, strict=False))
        self.st_gcn_networks = nn.ModuleList(
            Block(before, after, i == 0) for i, (before, after) in sizes
        )
        self.edge_importance = nn.ParameterList(torch.ones_like(graph) for _ in WIDTHS)
        self.fcn = nn.Conv2d(widths[-1], classes, 1)

    @torch.no_grad()
    def settle(self, x: torch.Tensor) -> None:
        """Fit the batch norms and the bias to these clips, so that random weights' labels vary."""
        for part in self.modules():
            if hasattr(part, "momentum"):
                part.momentum = 1
        self.train()(x)
        self.fcn.bias -= self.eval()(x).mean(0)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        n, c, t, v, m = x.shape
        x = self.data_bn(x.permute(0, 4, 3, 1, 2).reshape(n * m, v * c, t))
        x = x.reshape(n * m, v, c, t).permute(0, 2, 3, 1).contiguous()
        for block, importance in zip(self.st_gcn_networks, self.edge_importance, strict=True):
            x = block(x, self.A * importance)
        return self.fcn(x.mean((2, 3)).reshape(n, m, -1).mean(1)[..., None, None]).flatten(1)
