"""Cachegrind, the reference for instructions and misses. The benchmarks use this module too."""

import re
import subprocess
import tempfile
from pathlib import Path

from tests.support import need

CACHES = "--cache-sim=yes", "--I1=32768,8,64"
BRANCHES = ("--branch-sim=yes",)


def cachegrind(command, *options):
    """Its totals by its own names: Ir; with CACHES, I1mr; with BRANCHES, Bc, Bcm, Bi and Bim."""
    with tempfile.TemporaryDirectory() as folder:
        counts = Path(folder, "counts")
        tool = [need("valgrind"), "--tool=cachegrind", "--cache-sim=no", *options]
        words = [*tool, f"--cachegrind-out-file={counts}", *command]
        subprocess.run(list(map(str, words)), check=True, capture_output=True)
        names, totals = re.findall(rb"^(?:events|summary): (.*)", counts.read_bytes(), re.MULTILINE)
    return dict(zip(names.decode().split(), map(int, totals.split()), strict=True))
