"""Batches of turned, zoomed and warped crops, cut from the corpus on its own device.

Tensors are made on torch's default device, which the training loop sets.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import log, pi

import torch
from torch import Tensor
from torch.nn import functional

from NoduleCADLib.training.corpus import Corpus

CUBE_HALF_MM = 24.5


def uniform(low: float, high: float, *shape: int) -> Tensor:
    return torch.empty(shape).uniform_(low, high)


def log_uniform(low: float, high: float, *shape: int) -> Tensor:
    return uniform(log(low), log(high), *shape).exp()


def chance(probability: float, *shape: int) -> Tensor:
    return torch.rand(shape) < probability


def in_ball(radius: Tensor) -> Tensor:
    """A random offset for each radius; short ones are likelier than in a uniform ball."""
    return functional.normalize(torch.randn(len(radius), 3)) * (radius * torch.rand(len(radius)).sqrt())[:, None]


def crop_offsets(size: int) -> Tensor:
    """`[size ** 3, 3]`: each voxel's offset from the middle of a crop."""
    steps = torch.arange(size) - (size - 1) / 2
    return torch.cartesian_prod(steps, steps, steps)


@dataclass(frozen=True)
class Placement:
    """Where each crop of a batch lies in its source.

    Attributes:
        axes: `[batch, 3, 3]`: row `a` is the step in the source for one voxel along the crop's axis `a`.
        low_zyx, high_zyx: Beyond this box the edge voxels repeat, as they do beyond the edge of a scan.
    """

    source: Tensor
    center_zyx: Tensor
    axes: Tensor
    low_zyx: Tensor
    high_zyx: Tensor

    @classmethod
    def upright(cls, corpus: Corpus, source: Tensor, center_zyx: Tensor, spacing_mm: Tensor) -> "Placement":
        """As the engine cuts a patch: along the axes, on the voxels of the source where the spacing allows."""
        last = corpus.shape_zyx[source].float() - 1
        return cls(source, center_zyx.floor() + 0.5, torch.eye(3) * spacing_mm[:, None, None], 0 * last, last)

    @classmethod
    def random(
        cls, corpus: Corpus, source: Tensor, center_zyx: Tensor, spacing_mm: Tensor, *, tumble: float
    ) -> "Placement":
        """Mirrored, and for most crops zoomed and turned about z. A share `tumble` is turned about any axis."""
        upright = cls.upright(corpus, source, center_zyx, spacing_mm)
        count = len(source)
        # Some stay on the voxels of the source, since interpolating blurs and the engine's patches are sharp.
        exact = chance(0.25, count)[:, None, None]
        tilt = torch.where(chance(tumble, count, 1), 1.0, 0.06) * torch.randn(count, 2)
        angle = uniform(0, pi, count, 1)
        turn = rotations(torch.cat([angle.cos(), angle.sin(), tilt], dim=1))
        zoom = log_uniform(0.8, 1.25, count, 1, 1) * log_uniform(0.9, 1.11, count, 3, 1)
        swap = torch.where(chance(0.5, count, 1, 1), torch.eye(3), torch.eye(3).flip(0).roll(1, 0))
        mirror = torch.where(chance(0.5, count, 3, 1), -1.0, 1.0)
        axes = mirror * spacing_mm[:, None, None] * torch.where(exact, swap, zoom * turn)
        return replace(upright, axes=axes, center_zyx=torch.where(exact[:, 0], upright.center_zyx, center_zyx))

    def cut_off(self, chosen: Tensor, around_zyx: Tensor, reach_mm: Tensor) -> "Placement":
        """Give the chosen crops the edges of a cube, centred within `reach_mm` of a point.

        Every real nodule is at the centre of a cube, so without this the edges would give the answer away.
        """
        middle = (around_zyx + uniform(-1, 1, len(chosen), 3) * reach_mm.clamp(min=0)[:, None]).floor() + 0.5
        low = torch.where(chosen[:, None], torch.maximum(self.low_zyx, middle - CUBE_HALF_MM), self.low_zyx)
        high = torch.where(chosen[:, None], torch.minimum(self.high_zyx, middle + CUBE_HALF_MM), self.high_zyx)
        return replace(self, low_zyx=low, high_zyx=high)

    def zoomed(self, step_factor: Tensor) -> "Placement":
        return replace(self, axes=self.axes * step_factor[:, None, None])

    def moved(self, offset_voxels: Tensor) -> "Placement":
        """Shifted so that what was in the middle lies at this offset in the crop."""
        return replace(self, center_zyx=self.center_zyx - (offset_voxels[:, :, None] * self.axes).sum(1))

    def to_source(self, offsets_voxels: Tensor) -> Tensor:
        """`[batch, n, 3]` indices in the sources, for `[n, 3]` offsets from the middle of the crops."""
        return self.center_zyx[:, None] + offsets_voxels @ self.axes

    def to_crop(self, points_zyx: Tensor) -> Tensor:
        return (points_zyx - self.center_zyx[:, None]) @ torch.linalg.inv_ex(self.axes).inverse

    def holds(self, points_zyx: Tensor, margin_mm: float = 0) -> Tensor:
        low, high = self.low_zyx[:, None] + margin_mm, self.high_zyx[:, None] - margin_mm
        return ((points_zyx >= low) & (points_zyx <= high)).all(-1)

    @property
    def spacing_mm(self) -> Tensor:
        return self.axes.norm(dim=2).prod(1) ** (1 / 3)


def cut(corpus: Corpus, placement: Placement, size: int, *, warp_voxels: float = 0.0) -> tuple[Tensor, Tensor]:
    """Linearly interpolated values in HU, and labels from 0 to 1, each `[batch, size, size, size]`."""
    interpolate = sampler(corpus, placement, size, warp_voxels=warp_voxels)
    return interpolate(corpus.hu), interpolate(corpus.label) / 255


def sampler(corpus: Corpus, placement: Placement, size: int, *, warp_voxels: float = 0.0) -> Callable[[Tensor], Tensor]:
    """A function that cuts the crops from `corpus.hu` or from `corpus.label`."""
    count = len(placement.source)
    points = placement.to_source(crop_offsets(size)).transpose(1, 2).contiguous()
    if warp_voxels:
        knots = torch.randn(count, 3, 5, 5, 5) * chance(0.5, count, 1, 1, 1, 1) * warp_voxels
        knots = (knots - knots[..., 2:3, 2:3, 2:3]) * placement.spacing_mm.view(-1, 1, 1, 1, 1)
        points += functional.interpolate(knots, size=size, mode="trilinear", align_corners=True).flatten(2)
    points = points.clamp(placement.low_zyx[..., None], placement.high_zyx[..., None] - 1e-3)
    floor = points.floor()
    fz, fy, fx = (points - floor).unbind(1)
    z, y, x = floor.long().unbind(1)
    _, rows, columns = corpus.shape_zyx[placement.source, :, None].unbind(1)
    first = corpus.start[placement.source, None] + (z * rows + y) * columns + x
    lines = (first, first + columns, first + rows * columns, first + (rows + 1) * columns)

    def interpolate(voxels: Tensor) -> Tensor:
        a, b, c, d = (voxels.take(line).float().lerp_(voxels[1:].take(line).float(), fx) for line in lines)
        return a.lerp_(b, fy).lerp_(c.lerp_(d, fy), fz).view(count, size, size, size)

    return interpolate


def rotations(quaternions: Tensor) -> Tensor:
    """Rotation matrices. The first vector component turns about the first array axis, z."""
    w, a, b, c = functional.normalize(quaternions).unbind(1)
    rows = (
        (1 - 2 * (b * b + c * c), 2 * (a * b - c * w), 2 * (a * c + b * w)),
        (2 * (a * b + c * w), 1 - 2 * (a * a + c * c), 2 * (b * c - a * w)),
        (2 * (a * c - b * w), 2 * (b * c + a * w), 1 - 2 * (a * a + b * b)),
    )
    return torch.stack([torch.stack(row, dim=1) for row in rows], dim=1)
