"""The `nodulecad` command: its arguments and exit status. Nothing heavy is imported until a command needs it."""

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from NoduleCADLib import __version__, clinical_options
from NoduleCADLib.errors import NoduleCADError

_DELEGATED = {
    "compare": ("followup", "pair the nodules of two scans of one patient, and measure their change"),
    "evaluate": ("evaluation", "score findings against a reference"),
    "train": ("training", "train the models into a folder of weights"),
}
_EXTRAS = {**dict.fromkeys(("defusedxml", "matplotlib", "monai", "sklearn"), "train"), "distributed": "dask"}
_INPUT_HELP = "a DICOM folder or zip, or a NRRD, NIfTI or MetaImage file"


def main(argv: Sequence[str] | None = None) -> int:
    """0: all done. 1: some input failed. 2: the run was refused or could not go on. 130: interrupted."""
    if argv is None:
        argv = sys.argv[1:]
        # The process is ours. Searching torch's objects for garbage, as it loads and at exit, would take 0.8 s.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        args = _parser(command=argv[0] if argv else "").parse_args(argv)
        if args.command in _DELEGATED:
            return int(args.run(args))
        return int(getattr(import_module("NoduleCADLib.commands"), args.command)(args))
    except KeyboardInterrupt:
        print("nodulecad: interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # The reader of our output, such as `head`, has gone.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except NoduleCADError as error:
        print(f"nodulecad: {error}", file=sys.stderr)
    except ModuleNotFoundError as error:
        if (package := str(error.name).partition(".")[0]) not in _EXTRAS:
            raise
        print(
            f"nodulecad: This command needs {package}, from the `{_EXTRAS[package]}` extra. "
            f"In NoduleCAD's folder, run: pip install '.[{_EXTRAS[package]}]'",
            file=sys.stderr,
        )
    return 2


def _parser(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nodulecad",
        description="Finds, outlines, measures and classifies lung nodules in chest CT.",
        epilog="For research only; not a medical device. `nodulecad COMMAND --help` gives a command's options.",
    )
    parser.add_argument("--version", action="version", version=f"nodulecad {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")

    analyze = add("analyze", "find, outline, measure and classify nodules, and write a report")
    _add_scan_arguments(analyze)
    analyze.add_argument(
        "--points",
        metavar="CSV",
        help="analyse these points and do not search: a table of seriesuid,coordX,coordY,coordZ in LPS mm, "
        "or Slicer's .mrk.json or .fcsv",
    )
    analyze.add_argument("--no-report", action="store_true", help="leave out report.html")
    analyze.add_argument("--dicom", action="store_true", help="also write seg.dcm and sr.dcm, for a scan in DICOM")
    clinical_options.add_arguments(analyze)
    add_model_arguments(analyze)

    detect = add("detect", "find nodules only")
    _add_scan_arguments(detect)
    add_model_arguments(detect, marks_only=True)

    demo = add("demo", "analyse a generated chest phantom")
    demo.add_argument("--out", metavar="DIR", default="nodulecad-demo", help="where to write (default: %(default)s)")
    add_model_arguments(demo)

    add("methods", "list the detectors, second stages, segmenters and classifiers that can be chosen")

    series = add("series", "list the DICOM series of an input, and which would be analysed")
    series.add_argument("input", metavar="INPUT", help=_INPUT_HELP)

    for name, (package, summary) in _DELEGATED.items():
        delegated = add(name, summary)
        if name == command:
            module = import_module(f"NoduleCADLib.{package}.command")
            module.add_arguments(delegated)
            delegated.set_defaults(run=module.run)
    return parser


def _add_scan_arguments(parser: argparse.ArgumentParser) -> None:
    many = f"{_INPUT_HELP}; a folder of these; or a CSV table of them, with a `path` column and patient details"
    parser.add_argument("inputs", nargs="+", type=path_argument, metavar="INPUT", help=many)
    parser.add_argument("--out", required=True, type=path_argument, metavar="DIR", help="where to write the results")
    parser.add_argument(
        "--min-score",
        type=float,
        metavar="S",
        help="keep marks that score at least this, from 0 to 1 (default: the cut for about one false mark a scan)",
    )
    parser.add_argument("--cropped", action="store_true", help="the input is a piece of lung: search all of it")
    parser.add_argument("--series", metavar="UID", help="take this DICOM series, by UID or number")
    parser.add_argument("--again", action="store_true", help="repeat scans that DIR already holds unchanged")
    parser.add_argument(
        "--scheduler",
        type=path_argument,
        metavar="ADDRESS",
        help="run on this Dask cluster, which must be one that you trust with patient data",
    )


def add_model_arguments(parser: argparse.ArgumentParser, *, marks_only: bool = False) -> None:
    group = parser.add_argument_group("models", "`nodulecad methods` lists the names.")
    group.add_argument("--device", metavar="D", help="auto (the default), cpu, cuda or cuda:N")
    group.add_argument("--weights", metavar="DIR", help="a folder from `nodulecad train` (default: the shipped one)")
    group.add_argument("--detector", metavar="NAME", help="use another detector")
    group.add_argument("--second-stage", metavar="NAME", help="score the detector's marks again with this")
    if not marks_only:
        group.add_argument("--segmenter", metavar="NAME", help="use another segmenter")
        group.add_argument("--classifier", metavar="NAME", help="use another classifier")
        group.add_argument(
            "--malignancy-threshold",
            type=float,
            metavar="T",
            help="call each malignancy score above or below this (default: 0.5; 0.3 favours sensitivity)",
        )
    group.add_argument("--monai-bundle", type=path_argument, metavar="DIR", help="the bundle for --detector monai")
    group.add_argument("--allow-download", action="store_true", help="or let that bundle be downloaded")


def path_argument(text: str) -> str:
    """An unset shell variable must not mean the current folder."""
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return text
