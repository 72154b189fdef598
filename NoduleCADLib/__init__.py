"""NoduleCAD: lung nodules in chest CT, found, outlined, measured and classified.

    from NoduleCADLib import analyze

    result = analyze("chest_ct/", out="results/")
    print(result.findings)

Names load on first use, so importing the package costs nothing and needs no third-party library.
"""

from importlib import import_module
from typing import Any

__version__ = "0.3.0"

_HOME_OF = {
    "analyze": "api",
    "compare": "followup.api",
    "detect": "api",
    "Engine": "pipeline",
    "Finding": "finding",
    "load_result": "export",
    "METHODS": "methods",
    "NoduleCADError": "errors",
    "Patient": "patient",
    "read_scan": "reading",
    "Result": "result",
    "run_batch": "batch",
    "scan_score": "classification.whole_scan",
    "Settings": "settings",
    "Task": "task",
}
__all__ = list(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOME_OF[name]}"), name)
