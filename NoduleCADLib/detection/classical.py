"""What the detectors without a network share: candidates with features, and their way to calibrated marks."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from NoduleCADLib.detection.marks import Mark, one_mark_each
from NoduleCADLib.detection.operating_points import OperatingPoints
from NoduleCADLib.detection.search_area import SearchArea
from NoduleCADLib.detection.searching import score_by_search
from NoduleCADLib.geometry import Point, as_point
from NoduleCADLib.learners import Arrays, part
from NoduleCADLib.networks.models import Models
from NoduleCADLib.progress import Progress, silent
from NoduleCADLib.volume import Volume

MAX_CANDIDATES = 300
"""Only the best are merged into marks."""


def best_marks(candidates: Arrays, logits: NDArray, line: Mapping[str, float]) -> list[Mark]:
    """Candidates are a table with the columns `center_lps` and `diameter_mm`, among others. `line` calibrates."""
    scores = expit(line["slope"] * logits + line["intercept"])
    best = np.argsort(-scores, kind="stable")[: min(MAX_CANDIDATES, np.count_nonzero(scores))]
    centers_lps, diameters_mm = candidates["center_lps"], candidates["diameter_mm"]
    return one_mark_each(Mark(as_point(centers_lps[i]), float(diameters_mm[i]), float(scores[i])) for i in best)


class ClassicalDetector:
    """The variants of a family are parts of one file of arrays."""

    def __init__(self, models: Models, family: str) -> None:
        name = models.settings.detector
        self._calibration = models.manifest.method(name)
        self.model = part(models.arrays(family), name)
        self.default_cut = OperatingPoints.of(self._calibration).default_cut
        self.version = models.manifest.digest(family, calibration=self._calibration)

    def candidates(self, hu: Volume, area: SearchArea, progress: Progress) -> Arrays:
        raise NotImplementedError

    def logits(self, candidates: Arrays) -> NDArray:
        raise NotImplementedError

    def detect(self, hu: Volume, area: SearchArea, progress: Progress = silent) -> list[Mark]:
        candidates = self.candidates(hu, area, progress)
        return best_marks(candidates, self.logits(candidates), self._calibration)

    def score(self, hu: Volume, centers_lps: Sequence[Point], diameters_mm: Sequence[float]) -> list[float]:
        return score_by_search(self, hu, centers_lps, diameters_mm)
