"""Reads and checks users' own CPUs and caches (docs/simulate.md)."""

import re
from collections.abc import Collection
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from hwprof.errors import HwprofError
from hwprof.files import StrPath, read_toml
from hwprof.model.cpus import Cache, Cpu, Predictor, find_cpu, preset_names

Settings = dict[str, Any]

MOST_CPUS = 64

# The least and the most history that each scheme can use.
_HISTORIES = {
    "tagged": (2, 1000),
    "last-outcome": (0, 0),
    "global-history": (0, 20),
    "local-history": (0, 12),
    "path-register": (6, 24),
}
_DIRECTIONS_ONLY = "local-history"
_MOST_ENTRIES, _MOST_COUNTERS, _MOST_TABLES = 1 << 20, 1 << 24, 16
_KEYS = (
    *("base", "conditional", "indirect", "icache"),
    *("return_stack", "btb_entries", "pipeline_cycles"),
)
_SIZE = re.compile(r"\s*(\d{1,12})\s*(?:([km])i?)?b?\s*", re.IGNORECASE)


def read_cpus(path: StrPath) -> list[Cpu]:
    """Each table of the file is a CPU. A file with the keys of one CPU is named after the file."""
    tables = read_toml(path)
    if any(_plain(key) in _KEYS for key in tables):
        tables = {Path(path).stem: tables}
    if not tables:
        raise HwprofError(f"{path} describes no CPU.", "Give each one a table, such as [mine].")
    if len(tables) > MOST_CPUS:
        raise HwprofError(f"{path} describes {len(tables)} CPUs.", f"Give at most {MOST_CPUS}.")
    return [_cpu(name, table, f"{path}: {name}") for name, table in tables.items()]


def cache_from_text(text: str, where: str) -> Cache:
    parts = re.split("[,;]", text)
    if len(parts) != 3:
        raise HwprofError(f"{where} is {text!r}.", "Give SIZE,WAYS,LINE, such as 32K,8,64.")
    return _cache(dict(zip(("size", "ways", "line"), parts, strict=True)), where)


def _cpu(name: str, table: object, where: str) -> Cpu:
    given = _settings(table, _KEYS, where)
    base = find_cpu(str(given.get("base", "generic")))
    if not base:
        raise HwprofError(
            f"{where}.base: there is no CPU model {given['base']!r}.",
            f"Choose from host, {', '.join(preset_names())}.",
        )
    settings = asdict(base) | given
    cycles = settings["pipeline_cycles"]
    if type(cycles) not in (int, float) or not 0 < cycles <= 1000:
        raise HwprofError(
            f"{where}.pipeline_cycles is {cycles!r}.", "Give an unquoted number up to 1000."
        )
    cpu = Cpu(
        name,
        _predictor(base.conditional, given.get("conditional", {}), f"{where}.conditional"),
        _predictor(base.indirect, given.get("indirect", {}), f"{where}.indirect"),
        _icache(base.icache, given.get("icache", {}), f"{where}.icache"),
        _whole(settings, "return_stack", 1, 4096, where),
        _power_of_two(settings, "btb_entries", 4, _MOST_ENTRIES, where),
        cycles,
    )
    _check_pairing(cpu, where)
    return cpu


def _icache(base: Cache, value: object, where: str) -> Cache:
    if isinstance(value, str):
        return cache_from_text(value, where)
    return _cache(asdict(base) | _settings(value, asdict(base), where), where)


def _predictor(base: Predictor, table: object, where: str) -> Predictor:
    """With another scheme, nothing carries over from the base."""
    given = _settings(table, asdict(base), where)
    scheme = _plain(str(given.pop("scheme", base.scheme))).replace("_", "-")
    if scheme not in _HISTORIES:
        raise HwprofError(f"{where}.scheme is {scheme!r}.", f"Choose from {', '.join(_HISTORIES)}.")
    start = base if scheme == base.scheme else Predictor(scheme, base.entries)
    settings = asdict(start) | given
    entries = _power_of_two(settings, "entries", 2, _MOST_ENTRIES, where)
    least, most = _HISTORIES[scheme]
    if scheme == "global-history":
        most = entries.bit_length() - 1
    elif scheme == "local-history":
        most = min(most, (_MOST_COUNTERS // entries).bit_length() - 1)
    if most and scheme != base.scheme and "history" not in given:
        raise HwprofError(f"{where} needs a history.", f"Give one from {least} to {most}.")
    if not isinstance(settings["shared"], bool):
        raise HwprofError(f"{where}.shared is {settings['shared']!r}.", "Give true or false.")
    return replace(
        start,
        entries=entries,
        tables=_whole(settings, "tables", 1, _MOST_TABLES if scheme == "tagged" else 1, where),
        history=_whole(settings, "history", least, most, where),
        shared=settings["shared"],
    )


def _check_pairing(cpu: Cpu, where: str) -> None:
    conditional, indirect = cpu.conditional, cpu.indirect
    if indirect.scheme == _DIRECTIONS_ONLY:
        raise HwprofError(
            f"{where}.indirect cannot be {_DIRECTIONS_ONLY}, which predicts only directions.",
            "Choose another scheme.",
        )
    can_share = (conditional.scheme, indirect.scheme) == (_DIRECTIONS_ONLY, "last-outcome")
    if conditional.shared or (
        indirect.shared and not (can_share and conditional.entries == indirect.entries)
    ):
        raise HwprofError(
            f"{where}: only a last-outcome indirect predictor can be shared, and only with a "
            f"{_DIRECTIONS_ONLY} conditional one of as many entries.",
            "Make them match, or set shared = false.",
        )


def _cache(settings: Settings, where: str) -> Cache:
    size = _whole(settings, "size", 64, 64 << 20, where)
    ways = _whole(settings, "ways", 1, 1024, where)
    line = _power_of_two(settings, "line", 8, 4096, where)
    sets, left = divmod(size, ways * line)
    if left or sets.bit_count() != 1:
        raise HwprofError(
            f"{where}: {size} bytes in {ways} ways of {line}-byte lines make "
            f"{size / (ways * line):g} sets.",
            "SIZE / (WAYS x LINE) must be a power of two, as in 32K,8,64 or 48K,12,64.",
        )
    return Cache(size, ways, line)


def _plain(key: str) -> str:
    return re.sub("[- ]", "_", key.strip().lower())


def _settings(table: object, keys: Collection[str], where: str) -> Settings:
    if not isinstance(table, dict):
        raise HwprofError(f"{where} is not a table.", f"Give it some of {', '.join(keys)}.")
    settings = {_plain(key): value for key, value in table.items()}
    if len(settings) < len(table):
        raise HwprofError(f"{where} has a setting twice, spelt in two ways.", "Remove one.")
    if unknown := [key for key in settings if key not in keys]:
        raise HwprofError(f"{where} has no setting {unknown[0]!r}.", f"Use {', '.join(keys)}.")
    return settings


def _whole(settings: Settings, key: str, least: int, most: int, where: str) -> int:
    """A number, which may be written like 32K."""
    value = settings[key]
    if isinstance(value, str) and (match := _SIZE.fullmatch(value)):
        value = int(match[1]) << {"": 0, "k": 10, "m": 20}[(match[2] or "").lower()]
    if type(value) not in (int, float) or not least <= value <= most or value % 1:
        remedy = f"Give a whole number from {least} to {most}."
        raise HwprofError(
            f"{where}: {key} is {settings[key]!r}.",
            remedy if least < most else "This scheme has no use for it: leave it out.",
        )
    return int(value)


def _power_of_two(settings: Settings, key: str, least: int, most: int, where: str) -> int:
    value = _whole(settings, key, least, most, where)
    if value.bit_count() != 1:
        raise HwprofError(f"{where}: {key} is {value}.", "Give a power of two.")
    return value
