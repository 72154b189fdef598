"""What a nodule is attached to: the four settings of Zhang et al., and Klik's perifissural opacities.

Rays leave the outline in all directions. What they pass through tells a wall, a strand to a wall, and a vessel apart.
The pleura is the surface of any tissue too bulky to be a vessel, so no lung mask is needed.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from NoduleCADLib.finding import Measurements, NoduleSetting
from NoduleCADLib.geometry import Floats
from NoduleCADLib.volume import Volume

AIR_HU = -1000
TISSUE_HU = -400
RAY_MM = 18
BULK_SIGMA_MM, BULK_SHARE = 2.5, 0.9
"""Blurred tissue keeps this share from 3 mm deep in a wall, and nowhere in a vessel under 11 mm wide."""
MIN_BULK_MM3 = 400
CONTACT_MM = 6
"""How far from an outline on the pleura the bulk may begin."""
TAIL_CONTRAST_HU = 200
VESSEL_CONTRAST_HU, VESSEL_MM = 350, 5
PERIFISSURAL_MM = 12.0
PERIFISSURAL_HU = -500
PLATE_CONTRAST_HU, PLATE_SCORE = 40, 0.55


@dataclass(frozen=True)
class _Rays:
    """A row a ray, and a column for each millimetre beyond the outline.

    Attributes:
        faintest_hu: The lowest value on the way from the outline to here.
        in_wall: Whether this place lies deep in the chest wall, the diaphragm or the mediastinum.
        lung_hu: The lung around the nodule.
    """

    faintest_hu: NDArray
    in_wall: NDArray
    lung_hu: float

    def reach_wall(self, within_mm: int, above_hu: float) -> bool:
        return bool((self.in_wall & (self.faintest_hu > above_hu))[:, :within_mm].any())


def find_setting(hu: Volume, outline: Volume, measurements: Measurements) -> NoduleSetting:
    """The first that holds of juxtapleural, likely perifissural, pleural tail, on a vessel and well circumscribed."""
    rays = _cast_rays(hu, outline, measurements)
    # Ground glass is itself fainter than tissue, right up to the wall.
    if rays.reach_wall(CONTACT_MM, min(TISSUE_HU, (measurements.mean_hu + rays.lung_hu) / 2)):
        return "juxtapleural"
    could_be_node = measurements.long_axis_mm < PERIFISSURAL_MM and measurements.mean_hu > PERIFISSURAL_HU
    if could_be_node and _plate_score(hu, measurements) > PLATE_SCORE:
        return "likely perifissural"
    if rays.reach_wall(RAY_MM, rays.lung_hu + TAIL_CONTRAST_HU):
        return "pleural tail"
    if rays.faintest_hu[:, VESSEL_MM - 1].max() > rays.lung_hu + VESSEL_CONTRAST_HU:
        return "on a vessel"
    return "well circumscribed"


def _cast_rays(hu: Volume, outline: Volume, measurements: Measurements) -> _Rays:
    center_lps = np.array(measurements.centroid_lps)
    reach_mm = np.linalg.norm(outline.grid.corners_lps - center_lps, axis=1).max() + max(outline.grid.spacing_mm)
    directions = _directions(int(min(4 * np.pi * (measurements.diameter_mm / 2 + 5) ** 2, 4000)))[:, None]
    radii_mm = np.arange(0, reach_mm, max(0.5, reach_mm / 40))
    inside = _sample(outline, center_lps + directions * radii_mm[:, None], outside=0) >= 0.5
    edge_mm = (inside * radii_mm).max(axis=1)
    points_lps = center_lps + directions * (edge_mm[:, None] + np.arange(1, RAY_MM + 1))[..., None]
    values_hu = _sample(hu, points_lps, outside=AIR_HU)

    coarse = hu.grid.lattice(2.0, points_lps[:, -1], BULK_SIGMA_MM)
    tissue = (hu.interpolate(coarse, outside=AIR_HU).voxels > TISSUE_HU) & (outline.labels_on(coarse).voxels == 0)
    share = ndimage.gaussian_filter(tissue.astype(np.float32), BULK_SIGMA_MM / 2.0, mode="nearest")
    pieces, _ = ndimage.label(share > BULK_SHARE)
    is_lump = np.bincount(pieces.ravel()) * coarse.voxel_mm3 < MIN_BULK_MM3
    share[is_lump[pieces]] = 0
    in_wall = _sample(Volume(share, coarse), points_lps, outside=0) > BULK_SHARE

    lung_hu = values_hu[(values_hu < TISSUE_HU) & (values_hu != AIR_HU)]
    return _Rays(np.minimum.accumulate(values_hu, axis=1), in_wall, np.median(lung_hu) if lung_hu.size else TISSUE_HU)


def _plate_score(hu: Volume, measurements: Measurements) -> float:
    """How well the best plane through the nodule is brighter than both its sides, on a ring around it. At most 1."""
    radius_mm = measurements.diameter_mm / 2
    ring_mm = measurements.long_axis_mm / 2 + 3
    offsets_mm = np.arange(-round(radius_mm) - 2, round(radius_mm) + 3)
    normals = _directions(800)[:400]
    rings = _rings(normals, 24)
    points_mm = ring_mm * rings[:, :, None] + normals[:, None, None] * offsets_mm[:, None]
    values_hu = _sample(hu, measurements.centroid_lps + points_mm, outside=AIR_HU)
    ridge_hu = values_hu[..., 2:-2] - np.maximum(values_hu[..., :-4], values_hu[..., 4:])
    return float(np.clip(ridge_hu / PLATE_CONTRAST_HU, -0.5, 1).mean(axis=1).max())


def _rings(normals: Floats, count: int) -> Floats:
    """`count` unit vectors around each normal."""
    across = np.cross(normals, (0, 0, 1))
    across /= np.linalg.norm(across, axis=1, keepdims=True)
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)[:, None]
    return across[:, None] * np.cos(angles) + np.cross(normals, across)[:, None] * np.sin(angles)


def _directions(count: int) -> Floats:
    """Unit vectors spread evenly over the sphere, from the top down."""
    turns = np.arange(count) + 0.5
    height, angle = 1 - 2 * turns / count, np.pi * (1 + 5**0.5) * turns
    return np.column_stack([np.sqrt(1 - height**2) * np.cos(angle), np.sqrt(1 - height**2) * np.sin(angle), height])


def _sample(volume: Volume, points_lps: Floats, outside: float) -> NDArray:
    index_zyx = volume.grid.to_index(points_lps.reshape(-1, 3)).T
    values = ndimage.map_coordinates(volume.voxels, index_zyx, np.float32, order=1, mode="grid-constant", cval=outside)
    return values.reshape(points_lps.shape[:-1])
