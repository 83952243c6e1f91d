"""What `profile` costs, beside the plain run and Cachegrind."""

import statistics
import time

from benchmarks._common import HWPROF, measure, target
from benchmarks._workloads import workload
from tests.cachegrind import BRANCHES, CACHES, cachegrind

SIZES = {"lua5.4": {"short": 220, "5 s": 3800}, "python": {"short": 60, "5 s": 1000}}


def overhead(language, length):
    """Returns the seconds that profiling took."""
    command = workload(language, "mixed", SIZES[language][length])
    (plain, _, _), (ours, _, memory) = measure(command), measure([*HWPROF, "profile", *command])
    figure = f"{ours:.2f} s against {plain:.2f} s, {memory:.0f} MB"
    target(
        f"{language}, {length}: 1.3x plus 2 s, 400 MB",
        figure,
        ours <= 1.3 * plain + 2 and memory < 400,
    )
    return ours


def main():
    seconds = statistics.median(measure([*HWPROF, "--help"])[0] for _ in range(5))
    target("--help in 0.25 s", f"{seconds:.2f} s", seconds <= 0.25)
    for language, sizes in SIZES.items():
        overhead(language, "short")
        ours = overhead(language, "5 s")
        command = workload(language, "mixed", str(sizes["5 s"]))
        started = time.perf_counter()
        cachegrind(command, *CACHES, *BRANCHES)
        theirs = time.perf_counter() - started
        target(
            f"{language}: 20x faster than Cachegrind",
            f"{theirs / ours:.0f}x ({theirs:.0f} s)",
            theirs >= 20 * ours,
        )
