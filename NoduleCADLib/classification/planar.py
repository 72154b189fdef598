"""MK-SSAC and the 2D residual network, each asked about four mirror images of a nodule."""

from numpy.typing import NDArray

from NoduleCADLib.classification.opinion import MalignancyClassifier
from NoduleCADLib.finding import Measurements
from NoduleCADLib.networks.ensemble import over_mirrors
from NoduleCADLib.networks.models import Models
from NoduleCADLib.networks.patches import nodule_patches
from NoduleCADLib.networks.planar import planar_network
from NoduleCADLib.volume import Volume


class PlanarClassifier(MalignancyClassifier):
    def __init__(self, models: Models, name: str) -> None:
        super().__init__(models, name)
        self._device = models.device
        self._network = models.load(planar_network(name), name)

    def logits(self, hu: Volume, outline: Volume, measurements: Measurements) -> NDArray:
        patches = nodule_patches(hu, outline, measurements, self._device.torch_device)
        with self._device.inference():
            return over_mirrors(self._network, *patches)[:, 0].float().cpu().numpy()
