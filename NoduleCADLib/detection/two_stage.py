"""The default detector: the proposer searches at two spacings, and each proposal is scored on its own patches."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit

from NoduleCADLib.detection.marks import LIKELY, Mark, one_mark_each, rescored
from NoduleCADLib.detection.operating_points import OperatingPoints
from NoduleCADLib.detection.proposals import propose
from NoduleCADLib.detection.search_area import MASS_MM, SearchArea
from NoduleCADLib.geometry import Point, as_point
from NoduleCADLib.networks.architectures import Proposer
from NoduleCADLib.networks.models import Models
from NoduleCADLib.networks.patches import cut_patches
from NoduleCADLib.progress import Progress, silent
from NoduleCADLib.volume import Volume

MIN_PROPOSAL_LOGITS = (-2.0, -1.0)
"""For nodules and for masses."""

HOPELESS_LOGIT = -2.0
"""A place that the examiners so far put below this cannot reach any useful cut, and is not looked at again."""

BATCH = 16


class TwoStageDetector:
    def __init__(self, models: Models) -> None:
        self._device = models.device
        self._proposer = models.load(Proposer(), "proposer")
        self._ensemble = models.ensemble
        calibration = models.manifest.detection
        self._slope, self._intercept = calibration["slope"], calibration["intercept"]
        self.default_cut = OperatingPoints.of(calibration).default_cut
        self.version = models.manifest.digest("proposer", "examiner", calibration=calibration)

    def detect(self, hu: Volume, area: SearchArea, progress: Progress = silent) -> list[Mark]:
        nodules = one_mark_each(self._propose(hu, area, 0, progress))
        masses = one_mark_each(self._propose(hu, area, 1, silent))
        marks = rescored(nodules + masses, partial(self.score, hu, progress=progress))
        # The examiners know such masses only as enlarged nodules, so they may not lower a likely one's score.
        undismissed = [mark for mark in masses if mark.diameter_mm >= MASS_MM and mark.probability >= LIKELY]
        return one_mark_each(marks + undismissed)

    def score(
        self, hu: Volume, centers_lps: Sequence[Point], diameters_mm: Sequence[float], progress: Progress = silent
    ) -> list[float]:
        scores: list[float] = []
        for start in range(0, len(centers_lps), BATCH):
            rows = slice(start, start + BATCH)
            scores += expit(
                self._slope * self._logits(hu, centers_lps[rows], diameters_mm[rows]) + self._intercept
            ).tolist()
            progress("Examining candidates", len(scores) / len(centers_lps))
        return scores

    def _logits(self, hu: Volume, centers_lps: Sequence[Point], diameters_mm: Sequence[float]) -> NDArray:
        logits = self._ensemble.examine(hu, centers_lps, diameters_mm, hopeless=HOPELESS_LOGIT)[..., 0].mean(1)
        if alive := (logits >= HOPELESS_LOGIT).nonzero()[:, 0].tolist():
            sizes_mm = torch.tensor([float(diameters_mm[i]) for i in alive], device=self._device.torch_device)
            places = [centers_lps[i] for i in alive]
            patches = cut_patches(hu, places, Proposer.OPINION_VOXELS, Proposer.spacing_mm(sizes_mm))
            with self._device.inference():
                opinions = self._proposer.opinion(patches, sizes_mm).cpu()
            logits = logits.index_add(0, torch.tensor(alive), opinions, alpha=Proposer.OPINION_WEIGHT)
        return logits.double().numpy()

    def _propose(self, hu: Volume, area: SearchArea, level: int, progress: Progress) -> list[Mark]:
        spacing_mm = Proposer.SPACINGS_MM[level]
        volume = hu.interpolate(area.lattice(spacing_mm))
        with self._device.inference():
            found = propose(
                self._proposer,
                torch.from_numpy(volume.voxels).to(self._device.torch_device),
                level,
                min_logit=MIN_PROPOSAL_LOGITS[level],
                advance=lambda fraction: progress("Searching", fraction),
            )
        centers_lps = volume.grid.to_lps(found.center_zyx.cpu().numpy())
        diameters_mm = found.diameter_voxels.cpu().numpy() * spacing_mm
        scores = found.logit.sigmoid().tolist()
        kept = np.flatnonzero(area.admits(centers_lps, diameters_mm))
        return [Mark(as_point(centers_lps[i]), float(diameters_mm[i]), scores[i]) for i in kept]
