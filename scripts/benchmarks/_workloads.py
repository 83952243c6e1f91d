"""The programs that `profile` and `count` are measured on."""

import subprocess

from benchmarks._common import FIXTURES

SIX = ("fannkuch", "mandelbrot", "fasta", "nbody", "binarytrees", "spectralnorm")
PYTHON = "/usr/bin/python3"


def workload(language, name, *arguments):
    """`language` is "python", or the name or path of a Lua."""
    if language == "python":
        return [PYTHON, "-I", FIXTURES / "workloads" / "python" / f"{name}.py", *arguments]
    return [language, FIXTURES / "workloads" / "lua" / f"{name}.lua", *arguments]


def profile(command, **options):
    import hwprof

    return hwprof.profile(command, stdout=subprocess.DEVNULL, **options)
