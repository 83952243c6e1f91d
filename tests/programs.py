"""The programs of fixtures/programs, and the workloads that several test folders run."""

import platform
import subprocess

import pytest

import hwprof
from tests.support import FIXTURES, need
from tests.vms import compile_source

TURNS = 1_000_000  # as in habits.c
x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="it needs x86-64")
with_and_without_perf = pytest.mark.parametrize("denied", [(), ("perf",)], ids=["perf", "no-perf"])


def program(name, flags="-O2"):
    return str(compile_source(FIXTURES / "programs" / f"{name}.c", flags=flags))


def habit(name):
    return [program("habits", "-O2 -pthread"), name, program("spinner", "-O2 -shared -fPIC")]


def denying(*calls):
    """A command prefix under which `perf` or `ptrace` is denied, as in a container."""
    deny = str(compile_source(FIXTURES / "pmu" / "deny.c"))
    return [word for call in calls for word in (deny, call)]


def lua(workload, *arguments, version="5.4"):
    script = FIXTURES / "workloads" / "lua" / f"{workload}.lua"
    return [need(f"lua{version}"), str(script), *map(str, arguments)]


def count(command, **options):
    return hwprof.count(command, stdout=subprocess.DEVNULL, **options)


def dispatches(result):
    return {row["name"]: row["dispatches"] for row in result.rows("opcodes") if row["dispatches"]}
