"""hwprof is interrupted or killed in the middle of a run."""

import json
import os
import signal
import subprocess
import time

import pytest

from hwprof.process import procfs
from tests.programs import denying, habit, x86_only
from tests.support import HWPROF

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def start(options, command, denied=()):
    """The program's output is on stderr."""
    words = [*denying(*denied), *HWPROF, *options.split(), "--format", "json", "--", *command]
    return subprocess.Popen(words, text=True, process_group=0, **PIPES)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def start_busy_program(options, denied=()):
    hwprof = start(options, habit("late"), denied)
    program_pid, tracer_pid = map(int, hwprof.stderr.readline().split())
    wait_until(lambda: procfs.thread_cpu_seconds(program_pid) > 0.2)
    return hwprof, program_pid, tracer_pid


@pytest.mark.parametrize(
    ("options", "victim", "denied"),
    [
        ("profile", "hwprof", ()),
        ("profile", "hwprof", ("perf",)),
        ("profile", "tracer", ()),
        pytest.param("count --pairs --function spin", "hwprof", ("perf",), marks=x86_only),
        pytest.param("count --pairs --function spin", "tracer", (), marks=x86_only),
    ],
)
def test_the_program_runs_on_when_hwprof_is_killed(options, victim, denied):
    hwprof, program_pid, tracer_pid = start_busy_program(options, denied)
    os.kill(hwprof.pid if victim == "hwprof" else tracer_pid, signal.SIGKILL)
    wait_until(lambda: not procfs.status(program_pid).tracer)
    errors = hwprof.communicate(timeout=60)[1]
    assert "loaded\n" in errors
    assert victim == "hwprof" or "tracer process was killed" in errors


@pytest.mark.parametrize(
    ("verb", "send", "number"),
    [
        ("profile", os.kill, signal.SIGINT),
        ("profile", os.kill, signal.SIGTERM),
        ("profile", os.killpg, signal.SIGINT),
        ("profile", os.killpg, signal.SIGTERM),
        ("count", os.killpg, signal.SIGINT),
        ("count", os.kill, signal.SIGTERM),
    ],
)
def test_an_interrupt_reaches_the_program_and_what_was_gathered_is_reported(verb, send, number):
    hwprof, _, _ = start_busy_program(verb)
    send(hwprof.pid, number)
    result = json.loads(hwprof.stdout.read())
    hwprof.communicate(timeout=60)
    assert hwprof.returncode == 128 + number
    assert result["totals"]["dispatches"] > 1e6
    assert verb == "count" or result["opcodes"][0]["time_pct"] > 5


@pytest.mark.parametrize("options", ["count", "profile --no-trace"])
def test_a_program_that_stopped_itself_stays_stopped_until_hwprof_is_told_to_end(options):
    hwprof = start(options, ["sh", "-c", "echo $$; kill -STOP $$; echo went on"])
    pid = int(hwprof.stderr.readline())
    time.sleep(0.3)
    wait_until(lambda: b"\nState:\tt" in procfs.read(pid, "status") or procfs.status(pid).stopped)
    hwprof.terminate()
    assert hwprof.communicate(timeout=60)[1] == ""
    assert hwprof.returncode == 128 + signal.SIGTERM
