"""Looking outwards from a nodule along straight lines."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from NoduleCADLib.geometry import Floats
from NoduleCADLib.volume import Volume

GOLDEN_ANGLE = np.pi * (3 - 5**0.5)


def sphere_directions(count: int) -> Floats:
    """Unit vectors spread evenly over the sphere, from the top down."""
    turns = np.arange(count) + 0.5
    height, angle = 1 - 2 * turns / count, GOLDEN_ANGLE * turns
    return np.column_stack([np.sqrt(1 - height**2) * np.cos(angle), np.sqrt(1 - height**2) * np.sin(angle), height])


def sample(volume: Volume, points_lps: Floats, outside: float) -> NDArray:
    """Linear interpolation at an array of points. Beyond the edge lies `outside`."""
    index_zyx = volume.grid.to_index(points_lps.reshape(-1, 3)).T
    values = ndimage.map_coordinates(volume.voxels, index_zyx, np.float32, order=1, mode="grid-constant", cval=outside)
    return values.reshape(points_lps.shape[:-1])
