"""Does `lab paths` rank programs as PyPy's bridge counts do?

The cuts were designed on fixtures/lab/shapes, and corrected once on the small kernels. Other ways
to count were tried on those and on the varied programs, and were no better. Nothing was tried on
the held-out programs.
"""

import os
import re
import sys
import tempfile
import time
from pathlib import Path

from scipy.stats import spearmanr

import hwprof
from benchmarks._common import FIXTURES, run, target

WORKLOADS = FIXTURES / "workloads"
PYTHON = {"binarytrees": 12, "fannkuch": 8, "fasta": 100000, "mandelbrot": 200, "nbody": 20000}
PYTHON |= {"spectralnorm": 120}
ORDER = ("branch", "chain", "closures", "methods", "types", "vm", "tokenizer", "search", "loops")
KERNELS = {"conv3": (10000, 50), "fft": (1024, 40), "lu": (100, 3), "montecarlo": (100000, 4)}
KERNELS |= {"sobel": (200, 1), "sor": (100, 40), "sparse": (1000, 200)}
SMALL = {
    **{name: [WORKLOADS / "python" / f"{name}.py", size] for name, size in PYTHON.items()},
    **{name: [WORKLOADS / "order" / "order.py", name, "shuffled", 5] for name in ORDER},
    **{name: [FIXTURES / "jit" / "kernels.py", name, *size] for name, size in KERNELS.items()},
}


def programs_in(file, names):
    return {name: [FIXTURES / "lab" / file, name] for name in names.split()}


VARIED = programs_in(
    "programs.py",
    "sieve collatz takeuchi common_subsequence life checksum compare_texts wrap_text tokenise "
    "unparse pretty_print deep_copy split_shell colours decimals parse_html",
)
HELD_OUT = programs_in(
    "held_out.py",
    "queens knapsack horner union_find merge_sort maze rationals addresses calendars "
    "configuration links patterns arguments property_lists logs distributions",
)


def bridges(program):
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        run(["pypy3", *program], env=os.environ | {"PYPYLOG": f"jit-summary:{log}"})
        return int(re.search(r"Total # of bridges:\s*(\d+)", log.read_text())[1])


def measure(name, program):
    started = time.perf_counter()
    with open(os.devnull, "w") as nowhere:
        result = hwprof.lab_paths([sys.executable, "-S", *program], stdout=nowhere)
    seconds, built = time.perf_counter() - started, bridges(program)
    print(
        f"{name:19}{result.paths_95:4} paths {result.hot_paths:4} hot {built:4} bridges  "
        f"{result.strategy:8}{result.dispatches / 1e6:3.0f}M dispatches, {seconds:.1f} s",
        flush=True,
    )
    return result.paths_95, result.hot_paths, built


def judge(name, measured):
    paths, hot, built = zip(*measured, strict=True)
    covering, compiled = (spearmanr(counts, built).statistic for counts in (paths, hot))
    figure = f"{covering:.2f} on {len(built)} programs (hot paths: {compiled:.2f})"
    target(f"Spearman's correlation of 0.8, {name}", figure, covering >= 0.8)


def main():
    everything = []
    for name, programs in ("held out", HELD_OUT), ("varied", VARIED), ("small kernels", SMALL):
        measured = [measure(*program) for program in programs.items()]
        judge(name, measured)
        everything += measured
    judge("all together", everything)
