"""DeepLung's classifier (Zhu et al. 2018): boosted trees on a network's features, with shape and texture."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from NoduleCADLib import learners
from NoduleCADLib.classification.opinion import MalignancyClassifier
from NoduleCADLib.features import region_features, visible
from NoduleCADLib.finding import Measurements
from NoduleCADLib.networks.models import Models
from NoduleCADLib.networks.patches import nodule_patches
from NoduleCADLib.volume import Volume

NAME = "boosted-trees"


def shape_and_texture(hu: Tensor, outline: Tensor, diameter_mm: Tensor) -> NDArray:
    """`[n, features]` for a batch of patches."""
    masks = visible(outline.cpu().numpy() > 0.5)
    return np.column_stack([region_features(masks, hu.cpu().numpy()), diameter_mm.cpu().numpy()])


class BoostedClassifier(MalignancyClassifier):
    """The deep features are an examiner's ratings, so the trees give an opinion for each examiner."""

    def __init__(self, models: Models) -> None:
        super().__init__(models, NAME)
        self._models = models
        self._trees = models.arrays(NAME)

    def logits(self, hu: Volume, outline: Volume, measurements: Measurements) -> NDArray:
        deep = self._models.ensemble.examine(hu, [measurements.centroid_lps], [measurements.diameter_mm])[0, :, 1:]
        patches = nodule_patches(hu, outline, measurements, deep.device)
        plain = shape_and_texture(*patches, deep.new_tensor([measurements.diameter_mm]))
        return learners.logits(self._trees, np.hstack([deep.numpy(), plain.repeat(len(deep), axis=0)]))
