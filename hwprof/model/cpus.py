"""The CPUs that the model can stand for, which are data (data/cpus.toml)."""

import re
import time
import tomllib
from dataclasses import dataclass
from functools import cache
from typing import Any

from hwprof import data
from hwprof.counters.pmu import identify
from hwprof.model._native import lib

_GENERIC = "generic"


@dataclass(frozen=True)
class Predictor:
    scheme: str
    entries: int
    tables: int = 1
    history: int = 0
    shared: bool = False  # it keeps its targets in the conditional predictor's BTB


@dataclass(frozen=True)
class Cache:
    size: int
    ways: int
    line: int

    def __str__(self) -> str:
        size = self.size if self.size % 1024 else f"{self.size >> 10}K"
        return f"{size},{self.ways},{self.line}"


@dataclass(frozen=True)
class Cpu:
    name: str
    conditional: Predictor
    indirect: Predictor
    icache: Cache
    return_stack: int
    btb_entries: int
    pipeline_cycles: float  # the shortest that a misprediction takes


@cache
def _presets() -> dict[str, dict[str, Any]]:
    return tomllib.loads((data.FOLDER / "cpus.toml").read_text())


def preset_names() -> list[str]:
    return list(_presets())


def cpu_named(name: str) -> Cpu:
    preset = _presets()[_GENERIC] | _presets()[name]
    return Cpu(
        name,
        Predictor(**preset["conditional"]),
        Predictor(**preset["indirect"]),
        Cache(**preset["icache"]),
        preset["return_stack"],
        preset["btb_entries"],
        preset["pipeline_cycles"],
    )


def host_cpu() -> Cpu:
    identity = "{} {:x} {:x}".format(*identify())
    matching = (
        name for name, each in _presets().items() if re.fullmatch(each.get("matches", ""), identity)
    )
    return cpu_named(next(matching, _GENERIC))


def find_cpu(name: str) -> Cpu | None:
    """A preset or `host`, whatever the name's case, spaces and dashes."""
    names = {_squashed(each): each for each in _presets()}
    if _squashed(name) in names:
        return cpu_named(names[_squashed(name)])
    return host_cpu() if _squashed(name) == "host" else None


def _squashed(name: str) -> str:
    return re.sub(r"[-_\s]", "", name.lower())


def measure_clock() -> float:
    """The core's cycles per second. The best of a few tries is the one that was not disturbed."""
    cycles, best = 500_000, float("inf")
    for _ in range(12):
        started = time.perf_counter()
        lib.spend_cycles(cycles // 100)
        best = min(best, time.perf_counter() - started)
    return cycles / best
