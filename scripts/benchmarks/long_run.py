"""Time and memory of `profile` as a run grows to ten minutes."""

import tempfile
from pathlib import Path

import hwprof
from benchmarks._common import HWPROF, measure, target
from benchmarks._workloads import workload

ROUNDS = 1000


def main():
    pace = ROUNDS / measure(workload("python", "mixed", ROUNDS))[0]
    for seconds in 6, 600:
        with tempfile.TemporaryDirectory() as folder:
            saved, command = Path(folder, "saved"), workload("python", "mixed", int(pace * seconds))
            wall, _, memory = measure([*HWPROF, "profile", "-o", saved, *command])
            bursts, size = hwprof.report(saved).model["bursts"], saved.stat().st_size / 1e6
        figure = f"{wall:.1f} s, {memory:.0f} MB, {bursts} bursts, a file of {size:.1f} MB"
        met = wall <= 1.3 * seconds + 2 and memory < 400
        target(f"{seconds} s of CPython: 1.3x plus 2 s, 400 MB", figure, met)
