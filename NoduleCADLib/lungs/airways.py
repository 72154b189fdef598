"""The trachea and main bronchi."""

import numpy as np
from numpy.typing import NDArray

from NoduleCADLib.lungs.lattice import SPACING_MM
from NoduleCADLib.lungs.morphology import Mask
from NoduleCADLib.lungs.regions import BY_CORNERS, IN_SLICE, Regions

_MAX_SECTION_MM2 = 900
_LUMEN_HU = -880
_MIN_LENGTH_MM = 30
_MAX_OFFSET_MM = 60


def large_airways(voxels: NDArray, core: Mask, midline: float) -> Mask:
    """The largest chain of small, empty sections of `core` that runs up the middle of the chest, if there is one."""
    reach = round(_MAX_OFFSET_MM / SPACING_MM)
    sections = Regions(core, IN_SLICE)
    is_small = sections.sizes * SPACING_MM**2 < _MAX_SECTION_MM2
    lumen = sections.mask(is_small & (sections.sums(voxels) < _LUMEN_HU * sections.sizes))
    lumen[..., : max(round(midline) - reach, 0)] = lumen[..., max(round(midline) + reach, 0) :] = False
    chains = Regions(lumen, BY_CORNERS)
    air_below = np.cumsum([np.count_nonzero(plane) for plane in core])
    upper_chest = np.searchsorted(air_below, 0.8 * air_below[-1])
    airways = np.zeros(core.shape, bool)
    for label in np.argsort(-chains.sizes, kind="stable"):
        if chains.sizes[label] * SPACING_MM < _MIN_LENGTH_MM:
            break
        box, mask = chains.alone(int(label))
        if len(mask) * SPACING_MM >= _MIN_LENGTH_MM and box[0].stop >= upper_chest:
            airways[box] = mask
            break
    return airways
