"""What the commands do and print. Results go to standard output; progress and faults to standard error."""

import sys
import time
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import SimpleITK as sitk
from tqdm import tqdm

from NoduleCADLib import clinical_options, reading
from NoduleCADLib.batch import Outcome, Summary, run_batch
from NoduleCADLib.cohort.inputs import as_inputs
from NoduleCADLib.errors import InputError, OutputError
from NoduleCADLib.export.files import writing_to
from NoduleCADLib.export.result_folder import REPORT, load_result
from NoduleCADLib.export.tables import FINDINGS_TABLE, INDEX, SCANS_TABLE
from NoduleCADLib.export.wording import call_text, count, scan_score_text, score, standing, verdict
from NoduleCADLib.finding import MALIGNANCY_CAVEAT, SETTING_CAVEAT
from NoduleCADLib.guidelines import assess
from NoduleCADLib.methods import METHODS
from NoduleCADLib.patient import DETAILS
from NoduleCADLib.phantom import chest_phantom
from NoduleCADLib.reading.points import read_points
from NoduleCADLib.result import Result
from NoduleCADLib.settings import Settings
from NoduleCADLib.task import Task, explain

_FINDINGS_PRINTED = 20
_NAMES_PRINTED = 5
_SECONDS_BETWEEN_LOG_LINES = 2
_ONE_SCAN = "[{elapsed}] {desc}"
_MANY_SCANS = "{percentage:3.0f}% |{bar:20}| {n:.0f}/{total} [{elapsed}<{remaining}] {desc}"


def analyze(args: Namespace) -> int:
    task = Task(
        settings_from(args),
        points=None if args.points is None else read_points(args.points),
        series=args.series,
        report=not args.no_report,
        dicom=args.dicom,
        patient=clinical_options.patient_from_args(args),
        patients={} if args.patients is None else clinical_options.read_patients(args.patients),
        lobes=args.lobes,
    )
    return _Terminal(args.inputs, Path(args.out), task).run(again=args.again, scheduler=args.scheduler)


def detect(args: Namespace) -> int:
    task = Task(settings_from(args), marks_only=True, series=args.series)
    return _Terminal(args.inputs, Path(args.out), task).run(again=args.again, scheduler=args.scheduler)


def demo(args: Namespace) -> int:
    """The phantom is saved beside its results, so that both can be opened in Slicer."""
    task = Task(settings_from(args))
    path = Path(args.out) / "chest-phantom.nrrd"
    with writing_to(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
            phantom = chest_phantom()
            try:
                sitk.WriteImage(phantom.scan.hu.to_image(), Path(scratch) / path.name)
            except RuntimeError as error:
                raise OutputError(f"Cannot write {path}. Choose a folder that has free space.") from error
            (Path(scratch) / path.name).replace(path)

    terminal = _Terminal([str(path)], path.parent, task)
    if status := terminal.run():
        return status
    findings = load_result(terminal.last_folder).findings
    print("\nWhat the phantom holds. It shows how NoduleCAD works, not how well it does on patients.")
    for nodule in phantom.nodules:
        radius_mm = nodule.diameter_mm / 2
        hits = [f.name for f in findings if np.linalg.norm(np.subtract(f.center_lps, nodule.center_lps)) < radius_mm]
        print(f"  {nodule.diameter_mm:4.1f} mm {nodule.nodule_type:10}  {', '.join(hits) or 'missed'}")
    return 0


def methods(args: Namespace) -> int:
    for kind, known in METHODS.items():
        rows = [("*" * (name == getattr(Settings(), kind)), name, method.summary) for name, method in known.items()]
        print(f"--{kind.replace('_', '-')} NAME", *(f"  {line}" for line in in_columns(rows)), "", sep="\n")
    print("* is used by default. docs/methods.md compares them.")
    return 0


def series(args: Namespace) -> int:
    try:
        found = reading.list_series(args.input)
    except Exception as error:
        raise InputError(explain(error)) from error
    rows: list[tuple[str, ...]] = [
        ("", "Patient", "Study", "Number", "Modality", "Slices", "Spacing", "Plane", "Description")
    ]
    for info in found:
        spacing = f"{info.spacing_mm:.3g} mm" if info.spacing_mm else None
        cells = (info.patient, info.study, info.number, info.modality, info.slices, spacing, info.orientation)
        rows.append(("*" if info.chosen else "", *map(printable, (*cells, info.description))))
    header, *lines = in_columns(rows)
    print(header)
    for line, info in zip(lines, found, strict=True):
        print(line)
        if info.modality == "CT":
            print(f"     {printable(info.seriesuid)}\n     {printable(info.reason)}")
    print("\n* is analysed by default. `--series UID` takes another.")
    return 0


class _Terminal:
    """Runs a batch with a progress bar, a line a scan and a summary."""

    def __init__(self, inputs: Sequence[str], out: Path, task: Task) -> None:
        self._inputs, self._out, self._task = as_inputs(inputs), out, task
        self._total = len(self._inputs)
        self._bar = tqdm(bar_format=_ONE_SCAN, leave=False, miniters=0, smoothing=0, disable=None)
        self._next_log_time = 0.0
        self.last_folder = out

    def run(self, **options: Any) -> int:
        if details := [
            detail.title for name, detail in DETAILS.items() if any(name in one.patient.known for one in self._inputs)
        ]:
            print(f"Patient details in the table: {', '.join(details).lower()}.", file=sys.stderr)
        with self._bar:
            summary = run_batch(
                self._inputs, self._out, self._task, progress=self._progress, on_outcome=self._show, **options
            )
        self._conclude(summary)
        return 1 if summary.failed else 0

    def _progress(self, stage: str, done: int, total: int) -> None:
        """A bar on a terminal, and a line now and then in a log."""
        self._total = total
        if not self._bar.disable:
            self._bar.total, self._bar.bar_format = total, _MANY_SCANS if total > 1 else _ONE_SCAN
            self._bar.set_description_str(stage, refresh=False)
            self._bar.update(done - self._bar.n)
        elif time.monotonic() >= self._next_log_time and done < total:
            print(f"[{done + 1}/{total}] {stage}", file=sys.stderr)
            self._next_log_time = time.monotonic() + _SECONDS_BETWEEN_LOG_LINES

    def _show(self, outcome: Outcome) -> None:
        if outcome.result is None:
            tqdm.write(printable(f"{outcome.source}: failed. {outcome.error}"), file=sys.stderr)
            return
        self.last_folder = self._out / outcome.name
        if outcome.unchanged and self._total > 1:
            self._bar.initial = (
                getattr(self._bar, "initial", 0) + 1
            )  # It took no time, and must not shorten the estimate.
            return
        advice = assess(outcome.result).lung_rads
        category = f". Lung-RADS {advice.label}" if advice.label and not self._task.marks_only else ""
        lines = [f"{outcome.name}: {verdict(outcome.result)}{category}"]
        lines += [f"  Warning: {printable(warning.message)}" for warning in outcome.result.warnings]
        if self._total == 1:
            lines += [f"  {advice.rule} {advice.management}"] if category else []
            lines += [f"  {printable(note)}" for note in outcome.result.notes]
            lines += _findings_table(outcome.result)
        tqdm.write("\n".join(lines))

    def _conclude(self, summary: Summary) -> None:
        if unused := summary.unused_points:
            _warn_of_unused("points", unused, sum(len((self._task.points or {})[name]) for name in unused))
        if unused := summary.unused_patients:
            _warn_of_unused("patients", unused, len(unused))
        counts = [f"{count(summary.done, 'scan')} done"]
        counts += [f"{summary.unchanged} of them by an earlier run"] if summary.unchanged else []
        counts += [f"{summary.incomplete} of them incomplete"] if summary.incomplete else []
        counts += [f"{summary.failed} failed"] if summary.failed else []
        print(f"{', '.join(counts)}. See {self._out / FINDINGS_TABLE} and {self._out / SCANS_TABLE}")
        if self._total > 1:
            print(f"Index: {self._out / INDEX}")
        elif summary.done and (self.last_folder / REPORT).exists():
            print(f"Report: {self.last_folder / REPORT}")


def _warn_of_unused(table: str, names: Sequence[str], rows: int) -> None:
    listed = ", ".join(names[:_NAMES_PRINTED]) + (", ..." if len(names) > _NAMES_PRINTED else "")
    warning = f"Warning: {count(rows, 'row')} of the {table} matched no input: seriesuid {listed}"
    print(printable(warning), file=sys.stderr)


def given_settings(args: Namespace) -> dict[str, Any]:
    if args.monai_bundle and args.detector != "monai":
        raise InputError("--monai-bundle has no effect on its own. Add --detector monai.")
    given = {field.name: getattr(args, field.name, None) for field in fields(Settings)}
    return {name: value for name, value in given.items() if value is not None}


def settings_from(args: Namespace) -> Settings:
    return Settings(**given_settings(args))


def _findings_table(result: Result) -> list[str]:
    if not (findings := standing(result)):
        return []
    analysed = all(finding.classification for finding in findings)
    classes = ("Axes (mm)", "Type", "Setting", "Malignancy", "") if analysed else ()
    rows = [("#", "Side", "LPS (mm)", "Detection", *classes)]
    for finding in findings[:_FINDINGS_PRINTED]:
        position = ", ".join(f"{coordinate:.1f}" for coordinate in finding.center_lps)
        row = [str(finding.number), finding.value("side"), position, score(finding.probability)]
        if analysed:
            axes = f"{finding.value('long_axis_mm'):.1f} x {finding.value('short_axis_mm'):.1f}"
            row += [axes, finding.value("nodule_type"), printable(finding.value("setting"))]
            row += [score(finding.value("malignancy")), call_text(result, finding)]
        rows.append(tuple(row))
    lines = in_columns(rows)
    if len(findings) > _FINDINGS_PRINTED:
        lines.append(f"and {len(findings) - _FINDINGS_PRINTED} more")
    if analysed:
        lines += [f"Scan score: {scan_score_text(result)}. {MALIGNANCY_CAVEAT}", SETTING_CAVEAT]
    return [f"  {line}" for line in lines]


def in_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def printable(value: object) -> str:
    """Text from a file must not steer the terminal."""
    return "-" if value in (None, "") else "".join(c if c.isprintable() else "?" for c in str(value))
