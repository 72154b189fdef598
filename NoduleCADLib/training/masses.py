"""Growing artificial masses in real chests, since the data set has no lesion over 33 mm."""

import torch
from torch import Tensor
from torch.nn import functional

from NoduleCADLib.training.crops import chance, crop_offsets, log_uniform, rotations, uniform

DIAMETERS_MM = (26.0, 100.0)
DENSE_HU = 140.0
"""A mass grows around bone and vessels with contrast, not through them."""


def grow(
    hu: Tensor, lungs: Tensor, center_voxels: Tensor, diameter_voxels: Tensor, *, invades: Tensor
) -> tuple[Tensor, Tensor]:
    """The crops with a lobed mass at an offset from their middle, and the part of its outline that lies in lung.

    A mass that `invades` also fills the fat and the airways beyond the pleura, as a central tumour does.
    """
    count, size = len(hu), hu.shape[-1]
    shape = (count, 1, 1, 1)
    radius = diameter_voxels.view(shape) / 2
    stretch = log_uniform(0.62, 1.6, count, 1, 3)
    axes = rotations(torch.randn(count, 4)) * stretch / stretch.prod(2, keepdim=True) ** (1 / 3)
    distance = ((crop_offsets(size) - center_voxels[:, None]) @ axes).square().sum(-1).sqrt().view_as(hu)
    lobes, bumps = _field(count, size, 7), _field(count, size, 3)
    depth = radius * (1 + uniform(0.05, 0.5, *shape) * lobes) + uniform(0, 2, *shape) * bumps - distance
    mass = (0.5 + depth / log_uniform(0.7, 2.2, *shape)).clamp(0, 1)

    tissue = uniform(10, 65, *shape) + uniform(0, 20, *shape) * bumps + uniform(4, 25, *shape) * torch.randn_like(hu)
    cavity = chance(0.08, *shape) * (depth - (radius * uniform(0.4, 0.8, *shape)).clamp(min=2) + bumps).clamp(0, 1)
    halo = chance(0.35, *shape) * uniform(80, 450, *shape) * (1 + (depth + 2 * bumps) / uniform(1, 5, *shape))
    hazy = hu + halo.clamp(0, 450) * lungs * (-hu / 900).clamp(0, 1)
    room = torch.where(invades.view(shape), (hu < DENSE_HU).float(), (2 * lungs).clamp(max=1))
    # Partial volume at the pleura would leave a dark seam between the mass and the wall.
    room = torch.maximum(room, ((hu < -150) & (_around(lungs) > 0)).float())
    return hazy.lerp(tissue.lerp(torch.full_like(hu, -950), cavity), mass * room), mass * lungs


def _field(count: int, size: int, grain_voxels: int) -> Tensor:
    """Smooth noise, with a deviation of about 0.55."""
    knots = torch.randn(count, 1, *[size // grain_voxels + 1] * 3)
    return functional.interpolate(knots, size=size, mode="trilinear", align_corners=True)[:, 0]


def _around(mask: Tensor) -> Tensor:
    for axis in (1, 2, 3):
        mask = mask + mask.roll(1, axis) + mask.roll(-1, axis)
    return mask
