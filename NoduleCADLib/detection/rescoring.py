"""A second stage from the papers, which scores any detector's candidates anew."""

from collections.abc import Sequence

import torch

from NoduleCADLib.detection.operating_points import OperatingPoints
from NoduleCADLib.geometry import Point
from NoduleCADLib.networks.architectures import PATCH_VOXELS, Examiner
from NoduleCADLib.networks.models import Models
from NoduleCADLib.networks.patches import cut_patches
from NoduleCADLib.networks.second_stages import SECOND_STAGES, judge
from NoduleCADLib.volume import Volume

BATCH = 16


class Rescorer:
    def __init__(self, models: Models, name: str) -> None:
        self._calibration = models.manifest.method(name)
        self._device = models.device
        self._network = models.load(SECOND_STAGES[name](), name)
        self.default_cut = OperatingPoints.of(self._calibration).default_cut
        self.version = models.manifest.digest(name, calibration=self._calibration)

    def score(self, hu: Volume, centers_lps: Sequence[Point], diameters_mm: Sequence[float]) -> list[float]:
        sizes_mm = torch.tensor(diameters_mm, dtype=torch.float32, device=self._device.torch_device)
        scores: list[float] = []
        for start in range(0, len(centers_lps), BATCH):
            rows = slice(start, start + BATCH)
            patches = cut_patches(hu, centers_lps[rows], PATCH_VOXELS, Examiner.spacing_mm(sizes_mm[rows]))
            with self._device.inference():
                logits = judge(self._network, patches)
            scores += (self._calibration["slope"] * logits + self._calibration["intercept"]).sigmoid().tolist()
        return scores
