"""VGG16 and DINOv2 in PyTorch. As the product's do, they take one grey channel of bytes."""

import numpy as np
import torch
from torch import nn

from cxr_jax.encoders.family import IMAGENET_MEAN, IMAGENET_STD
from cxr_jax.training.augment import BRIGHTNESS, CONTRAST, DEGREES, SMALLEST_CROP


def augment(pixels: torch.Tensor, draws: torch.Tensor) -> torch.Tensor:
    """The recipe `standard`, with each image's six random numbers given."""
    zoom, down, across, turn, brightness, contrast = draws.T
    side, angle = 1 - (1 - SMALLEST_CROP) * zoom.abs(), (DEGREES * turn).deg2rad()
    cos, sin = side * angle.cos(), side * angle.sin()
    affine = torch.stack([cos, sin, (1 - side) * across, -sin, cos, (1 - side) * down], 1)
    x = pixels[:, None] / 255
    grid = nn.functional.affine_grid(affine.view(-1, 2, 3), x.shape, align_corners=True)
    x = nn.functional.grid_sample(x, grid, padding_mode="border", align_corners=True)[:, 0]
    x = (x - 0.5) * (1 + CONTRAST * contrast[:, None, None]) + 0.5
    return (255 * (x + BRIGHTNESS * brightness[:, None, None]).clamp(0, 1)).round()


class Normalize(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN)[:, None, None])
        self.register_buffer("std", torch.tensor(IMAGENET_STD)[:, None, None])

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        x = ((pixels[:, None] / 255 - self.mean) / self.std).to(self.mean.dtype)
        return x.contiguous(memory_format=torch.channels_last)


class VGG16(nn.Module):
    """Laid out as timm's, so that its tensors load by name."""

    def __init__(self, tensors: dict[str, np.ndarray]) -> None:
        super().__init__()
        layers, channels = [], 3
        for width, depth in (64, 2), (128, 2), (256, 3), (512, 3), (512, 3):
            for _ in range(depth):
                layers += [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU(inplace=True)]
                channels = width
            layers.append(nn.MaxPool2d(2))
        self.features = nn.Sequential(*layers)
        self.load_state_dict(
            {k: torch.tensor(v) for k, v in tensors.items() if k.startswith("features")}
        )
        self.normalize = Normalize()
        self.to(memory_format=torch.channels_last).eval()

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.features(self.normalize(pixels)).permute(0, 2, 3, 1)


class DINOv2(nn.Module):
    """A `transformers.Dinov2Model`, read at some layers and pooled as the product's is."""

    def __init__(self, model: nn.Module, layers: tuple[int, ...]) -> None:
        super().__init__()
        self.model, self.layers, self.normalize = model, layers, Normalize()
        self.eval()

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        x, grids = self.model.embeddings(self.normalize(pixels)), []
        half = pixels.shape[1] // self.model.config.patch_size // 2
        for number, layer in enumerate(self.model.encoder.layer, 1):
            x = layer(x)
            if number in self.layers:
                grid = self.model.layernorm(x[:, 1:]).unflatten(1, (half, 2, half, 2))
                grids.append(grid.mean((2, 4)))
        return torch.cat(grids, -1)
