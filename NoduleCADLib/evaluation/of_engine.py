"""Every figure of the engine on one split of the data set."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from NoduleCADLib.dataset import Dataset, Nodule, PointTable, WholeScan, read_point_table
from NoduleCADLib.errors import InputError
from NoduleCADLib.evaluation.bootstrap import Estimate, estimate_of
from NoduleCADLib.evaluation.detection import Scores, pooled_figures, whole_scan_figures
from NoduleCADLib.evaluation.froc import match_marks
from NoduleCADLib.evaluation.metrics import auc, balanced_accuracy, calibration_error, reliability
from NoduleCADLib.evaluation.summary import Summary
from NoduleCADLib.evaluation.trials import NoduleTrial, ScanTrial, try_nodule, try_scan
from NoduleCADLib.pipeline import Engine

HARD_SIZES_MM = (6, 15)
"""Where size alone says least about malignancy."""


def evaluate_engine(
    engine: Engine, dataset: Dataset, split: str = "val", *, clicks: int = 10, seed: int = 0
) -> Summary:
    nodules = dataset.nodules(split)
    listed = [scan for scan in dataset.whole_scans(split) if scan.annotated]
    scans = [scan for scan in listed if scan.folder.is_dir()]
    if not nodules or not scans:
        raise InputError(f"The {split} split of {dataset.root} needs both nodules in cubes and annotated whole scans.")
    reference, excluded = dataset.reference(), dataset.excluded()
    in_scans = [
        try_scan(engine, dataset, scan, reference[scan.seriesuid], excluded[scan.seriesuid])
        for scan in tqdm(scans, desc="Whole scans", disable=None)
    ]
    in_cubes = [try_nodule(engine, one, clicks=clicks, seed=seed) for one in tqdm(nodules, desc="Cubes", disable=None)]

    cut = engine.default_cut
    ours = Scores([trial.matches for trial in in_scans], _column(in_cubes, "score"), nodules)
    baseline = deeplung_scores(dataset, scans, nodules, reference, excluded)
    rated = [trial for trial in in_cubes if trial.nodule.suspicious is not None]
    return Summary(
        about={
            "split": split,
            "whole_scans": len(scans),
            "whole_scans_listed_but_absent": len(listed) - len(scans),
            "cubes": len(nodules),
            "default_cut": cut,
            "clicks": clicks,
            "seed": seed,
            "device": engine.device,
            **in_scans[0].models,
        },
        figures={
            **pooled_figures(ours, baseline, cut),
            **whole_scan_figures(ours.scans, cut),
            **_outline_figures(in_cubes),
            **_malignancy_figures(rated),
            **_type_figures(in_cubes),
            **_lung_figures(in_scans),
        },
        curves={"NoduleCAD, pooled": ours.curve(), **({"DeepLung, pooled": baseline.curve()} if baseline else {})},
        reliability={
            "Detection": ours.reliability(),
            "Malignancy (readers' suspicion)": reliability(_column(rated, "malignancy"), _suspicious(rated)),
        },
        cases=tuple({**vars(trial), "nodule": trial.nodule.id} for trial in in_cubes),
    )


def deeplung_scores(
    dataset: Dataset, scans: Sequence[WholeScan], nodules: Sequence[Nodule], reference: PointTable, excluded: PointTable
) -> Scores | None:
    """DeepLung's published marks on the same scans and nodules, where the data set has them."""
    path = dataset.root / "luna16" / "deeplung_marks.csv.gz"
    if not path.is_file():
        return None
    marks = read_point_table(path, "probability")
    in_cubes = [match_marks(marks[one.seriesuid], [*one.center_lps, one.diameter_mm]) for one in nodules]
    return Scores(
        [match_marks(marks[scan.seriesuid], reference[scan.seriesuid], excluded[scan.seriesuid]) for scan in scans],
        np.concatenate([matches.nodule_scores for matches in in_cubes]),
        nodules,
    )


def _outline_figures(trials: Sequence[NoduleTrial]) -> dict[str, Estimate]:
    errors_mm = _column(trials, "diameter_mm") - _column(trials, "consensus_diameter_mm")
    means = {
        "Dice to the consensus": _column(trials, "dice"),
        "Dice to single readers": _column(trials, "reader_dice"),
        "Dice between readers": _column(trials, "between_readers_dice"),
        "Diameter, mean absolute error (mm)": np.abs(errors_mm),
        "Diameter, mean signed error (mm)": errors_mm,
        "Volume spread over clicks, mean": _column(trials, "volume_spread"),
    }
    figures = {name: estimate_of(np.mean, _patients(trials), values) for name, values in means.items()}
    figures["Volume spread over clicks, median"] = estimate_of(
        np.median, _patients(trials), _column(trials, "volume_spread")
    )
    return figures


def _malignancy_figures(trials: Sequence[NoduleTrial]) -> dict[str, Estimate]:
    patients, scores, labels = _patients(trials), _column(trials, "malignancy"), _suspicious(trials)
    sizes_mm = np.array([trial.nodule.diameter_mm for trial in trials])
    low, high = HARD_SIZES_MM
    figures = {}
    for suffix, group in (("", sizes_mm > 0), (f", {low} to {high} mm", (low <= sizes_mm) & (sizes_mm <= high))):
        ids, ours, sizes, truth = (column[group] for column in (patients, scores, sizes_mm, labels))
        figures[f"Malignancy AUC{suffix}"] = estimate_of(auc, ids, ours, truth)
        figures[f"Malignancy AUC{suffix}, readers' diameter alone"] = estimate_of(auc, ids, sizes, truth)
        figures[f"Malignancy AUC{suffix}, less the diameter's"] = estimate_of(
            lambda first, second, truth: auc(first, truth) - auc(second, truth), ids, ours, sizes, truth
        )
    figures["Calibration error of the malignancy score"] = estimate_of(calibration_error, patients, scores, labels)
    figures["Brier score of the malignancy score"] = estimate_of(np.mean, patients, (scores - labels) ** 2)
    return figures


def _type_figures(trials: Sequence[NoduleTrial]) -> dict[str, Estimate]:
    predicted, truth = _column(trials, "nodule_type"), np.array([trial.nodule.nodule_type for trial in trials])
    return {
        "Type, balanced accuracy": estimate_of(balanced_accuracy, _patients(trials), predicted, truth),
        "Type, accuracy": estimate_of(np.mean, _patients(trials), predicted == truth),
        "Type, accuracy of always saying solid": estimate_of(np.mean, _patients(trials), truth == "solid"),
    }


def _lung_figures(trials: Sequence[ScanTrial]) -> dict[str, Estimate]:
    names = np.array([trial.scan.name for trial in trials])
    dices = np.array([trial.lung_dice for trial in trials])
    distances_mm = [trial.outside_lungs_mm for trial in trials]
    return {
        "Lung Dice": estimate_of(np.mean, names[np.isfinite(dices)], dices[np.isfinite(dices)]),
        "Furthest nodule centre from the lungs (mm)": estimate_of(
            np.max, np.repeat(names, list(map(len, distances_mm))), np.concatenate(distances_mm)
        ),
    }


def _column(trials: Sequence[NoduleTrial], name: str) -> NDArray:
    return np.array([getattr(trial, name) for trial in trials])


def _patients(trials: Sequence[NoduleTrial]) -> NDArray:
    return np.array([trial.nodule.patient_id for trial in trials])


def _suspicious(trials: Sequence[NoduleTrial]) -> NDArray:
    return np.array([trial.nodule.suspicious for trial in trials], dtype=bool)
