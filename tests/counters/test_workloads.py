"""Cachegrind stands in for a PMU, to show that the self-test's loops do what its checks expect."""

import subprocess

import pytest

from hwprof.counters.selftest import CHECKS, TURNS, judge
from tests.cachegrind import BRANCHES, CACHES, cachegrind
from tests.support import ROOT, need

DRIVER = """
#include <stdint.h>
#include "api.h"
int main(int argc, char **argv) { if (argc > 1) WORKLOAD; else CONTROL; }
"""


@pytest.mark.parametrize(
    ("metric", "workload", "control", "figure"),
    [
        ("conditional_misses", "branch_randomly(N, 1)", "jump_randomly(N)", "Bcm"),
        ("indirect_misses", "jump_randomly(N)", "branch_randomly(N, 1)", "Bim"),
        ("l1i_misses", "call_randomly(N, 16384, 64)", "call_randomly(N, 1, 64)", "I1mr"),
    ],
)
def test_a_loop_provokes_its_event_and_its_control_does_not(
    tmp_path, metric, workload, control, figure
):
    macros = [f"-DN={TURNS}", f"-DWORKLOAD={workload}", f"-DCONTROL={control}"]
    build = [need("cc"), "-O2", *macros, "-I.", "workloads.c", "-xc", "-", "-o", tmp_path / "loop"]
    subprocess.run(build, input=DRIVER, text=True, cwd=ROOT / "cext/counters", check=True)

    def per_turn(*arguments):
        return cachegrind([tmp_path / "loop", *arguments], *CACHES, *BRANCHES)[figure] / TURNS

    assert judge(CHECKS[metric], per_turn("workload"), per_turn()) is None
