"""A profiler for people who build interpreters."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from hwprof.errors import HwprofError
from hwprof.result import Result
from hwprof.version import __version__ as __version__

if TYPE_CHECKING:
    from hwprof.api.audit import audit
    from hwprof.api.compare import compare
    from hwprof.api.count import count
    from hwprof.api.doctor import doctor
    from hwprof.api.jit import jit
    from hwprof.api.lab_dispatch import lab_dispatch
    from hwprof.api.lab_hybrid import lab_hybrid
    from hwprof.api.lab_paths import lab_paths
    from hwprof.api.lab_peel import lab_peel
    from hwprof.api.profile import profile
    from hwprof.api.report import report
    from hwprof.api.simulate import simulate
    from hwprof.api.stat import stat
    from hwprof.api.tune import tune
    from hwprof.render.exports import save_folded, save_html

__all__ = [
    "HwprofError", "Result", "audit", "compare", "count", "doctor", "jit", "lab_dispatch",
    "lab_hybrid", "lab_paths", "lab_peel", "profile", "report", "save_folded", "save_html",
    "simulate", "stat", "tune",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """Import each function on first use, so that `import hwprof` costs next to nothing."""
    if name not in __all__:
        raise AttributeError(f"module 'hwprof' has no attribute {name!r}")
    module = "render.exports" if name.startswith("save_") else f"api.{name}"
    try:
        return getattr(import_module(f"hwprof.{module}"), name)
    except ModuleNotFoundError as error:
        if not (error.name or "").endswith("._native"):
            raise
        raise HwprofError(
            f"Python took hwprof from {__path__[0]}, which is not built.",
            "Start Python in another folder, or run `pip install -e .` there.",
        ) from None


def __dir__() -> list[str]:
    return __all__


def _show_in_notebook(result: Result) -> dict[str, str]:
    from hwprof.render.exports import notebook_html, plain_text

    return {"text/html": notebook_html(result), "text/plain": plain_text(result)}


class _Package(ModuleType):
    def __setattr__(self, name: str, value: object) -> None:
        """`tune` and `jit` are functions here, even once the subpackages so named are imported."""
        if not (name in __all__ and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


Result.display = _show_in_notebook
sys.modules[__name__].__class__ = _Package
