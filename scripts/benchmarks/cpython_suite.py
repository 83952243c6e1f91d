"""CPython's own tests give the same results under `profile` as alone.

It needs a Python with the `test` package. SUITE_MODULES="test_os test_signal" runs only those.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from benchmarks._common import FIXTURES, HWPROF, run, target

# Those that a tracer is most likely to upset, then some that keep the interpreter busy.
MODULES = """
    test_signal test_subprocess test_threading test_thread test_threadsignals test_os test_posix
    test_select test_poll test_epoll test_fork1 test_wait4 test_pty test_fcntl test_resource
    test_mmap test_time test_faulthandler test_ctypes test_queue test_gc test_sys_settrace
    test_generators test_exceptions test_re test_json test_dict test_long test_math
"""


def outcomes(prefix, module, folder):
    """Each test's name and outcome, and the exit status."""
    report = Path(folder, "report.xml")
    report.unlink(missing_ok=True)
    suite = [sys.executable, "-m", "test", "--ignore", "TestSendfile", "--junit-xml", report]
    done = subprocess.run(
        [*prefix, *suite, module], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True
    )
    found = {"exit status": done.returncode}
    for case in ElementTree.parse(report).iter("testcase") if report.exists() else ():
        marks = {each.tag for each in case} & {"skipped", "failure", "error"}
        found[case.get("name")] = min(marks, default="passed")
    return found


def main():
    with tempfile.TemporaryDirectory() as folder:
        deny = Path(folder, "deny")
        run(["cc", FIXTURES / "pmu" / "deny.c", "-o", deny])
        profile = [*HWPROF, "profile", "--"]
        ways = {"profile": profile, "profile without perf_event_open": [deny, "perf", *profile]}
        passed, different = 0, dict.fromkeys(ways, 0)
        for module in os.environ.get("SUITE_MODULES", MODULES).split():
            alone = outcomes([], module, folder)
            passed += list(alone.values()).count("passed")
            for way, prefix in ways.items():
                profiled = outcomes(prefix, module, folder)
                for name in sorted(alone.keys() | profiled.keys()):
                    if alone.get(name) != profiled.get(name):
                        different[way] += 1
                        print(f"{name}: {alone.get(name)} alone, {profiled.get(name)} under {way}")
    for way, count in different.items():
        figure = f"{count} results differ; {passed} tests pass alone"
        target(f"500 tests, the same under {way}", figure, passed >= 500 and not count)
