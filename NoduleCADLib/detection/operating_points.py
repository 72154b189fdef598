"""How many false marks a cut on the detector's score lets through. Needs no torch."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from NoduleCADLib.manifest import Manifest
from NoduleCADLib.settings import Settings


@dataclass(frozen=True)
class OperatingPoints:
    """Measured on whole training scans, each scored by a model that had not seen it.

    Attributes:
        cuts: Rising scores.
        false_marks: The false marks a scan at or above each.
    """

    cuts: tuple[float, ...]
    false_marks: tuple[float, ...]

    @classmethod
    def load(cls, settings: Settings) -> "OperatingPoints | None":
        """Of whatever gives the final score. None for the one detector that we did not train."""
        manifest = Manifest.load(settings.weights)
        name = settings.detector if settings.second_stage == "none" else settings.second_stage
        return None if name == "monai" else cls.of(manifest.detection if name == "default" else manifest.method(name))

    @classmethod
    def of(cls, calibration: dict[str, Any]) -> "OperatingPoints":
        return cls(tuple(calibration["cuts"]), tuple(calibration["false_marks"]))

    @property
    def default_cut(self) -> float:
        """The cut for one false mark a scan, in hundredths unless the detector's scores are too low for that."""
        cut = float(np.interp(1.0, self.false_marks[::-1], self.cuts[::-1]))
        return round(cut, 2) if cut >= 0.03 else float(f"{cut:.2g}")

    def false_marks_per_scan(self, cut: float) -> float:
        return float(np.interp(cut, self.cuts, self.false_marks))
