"""Each camera's patches, projected on their principal components."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

CHANNELS = 96


class Compression(nn.Module):
    mean: Tensor  # [camera, 1, 1, full]
    axes: Tensor  # [camera, full, CHANNELS]

    def __init__(self, mean: Tensor, axes: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", mean)
        self.register_buffer("axes", axes)

    @classmethod
    def fit(cls, batches: Iterable[Tensor], variance: float | None = None) -> Compression:
        """From batches of full features `[N, camera, rows, columns, full]`. With `variance`, the
        components are scaled to that mean variance, whatever the features' own units.
        """
        count, total, square = 0, torch.zeros(()), torch.zeros(())
        for features in batches:
            patches = features.transpose(0, 1).flatten(1, 3).cpu().double()
            count += patches.shape[1]
            total, square = total + patches.sum(1), square + patches.mT @ patches
        mean = total / count
        spreads, vectors = torch.linalg.eigh(square / count - mean[:, :, None] * mean[:, None])
        axes = vectors.flip(-1)[..., :CHANNELS]
        if variance:
            axes = axes * (variance / spreads[:, -CHANNELS:].mean(-1)).sqrt()[:, None, None]
        return cls(mean[:, None, None].float(), axes.float().contiguous())

    def forward(self, full: Tensor) -> Tensor:
        """`[..., camera, rows, columns, full]`, of both cameras or of the side one alone."""
        mean, axes = self.mean[: full.shape[-4]], self.axes[: full.shape[-4]]
        return torch.einsum("...vrcf,vfk->...vrck", full - mean, axes)
