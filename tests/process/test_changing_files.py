"""The disk fills, or the program's file changes under it."""

import os
import resource
import shutil
import subprocess

import pytest

import hwprof
from tests.programs import count, dispatches, habit, lua, x86_only
from tests.support import HWPROF, assert_clear_error, need, run_hwprof


def limiting_files_to(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


@pytest.mark.parametrize(("verb", "option"), [("profile", "--html"), ("count", "-o")])
def test_a_file_that_does_not_fit_leaves_the_old_one_and_the_report(tmp_path, verb, option):
    old = tmp_path / "old"
    old.write_text("kept")
    words = verb, "--force", option, old, "echo", "ran"
    done = run_hwprof(*words, preexec_fn=limiting_files_to(100))
    assert_clear_error(done, f"Cannot write {old}: File too large")
    assert done.stdout.startswith("ran\n")
    assert "`ulimit -f`" in " ".join(done.stdout.split())
    assert (list(tmp_path.iterdir()), old.read_text()) == ([old], "kept")


@x86_only
def test_a_trace_on_a_disk_that_the_program_fills(tmp_path):
    private = [need("unshare"), "--map-root-user", "--mount"]
    if subprocess.run([*private, "true"]).returncode:
        pytest.skip("it needs a mount namespace")
    mount = 'mount -t tmpfs -o size=1m none "$0" && "$@"; ended=$?; ls -A "$0"; exit $ended'
    fill = ["sh", "-c", 'cat /dev/zero >"$0/filler"; "$@"', tmp_path, *lua("fannkuch", 7)]
    words = [*HWPROF, "count", "--trace", tmp_path / "trace", *fill]
    done = subprocess.run(
        [*private, "sh", "-c", mount, tmp_path, *words], capture_output=True, text=True
    )
    assert_clear_error(done, "No space left on device")
    assert "GETTABLE" in done.stdout
    assert done.stdout.splitlines()[-1] == "filler"
    assert ".hwprof" not in done.stdout


def test_a_report_that_cannot_be_printed():
    with open("/dev/full", "w") as full:
        options = {"capture_output": False, "stderr": subprocess.PIPE}
        done = run_hwprof("count", "true", stdout=full, **options)
    assert_clear_error(done, "Cannot print the report: No space left")
    assert len(done.stderr.splitlines()) == 1


def test_a_reader_that_has_gone_does_not_hide_the_programs_status():
    unread, pipe = os.pipe()
    os.close(unread)
    options = {"capture_output": False, "stderr": subprocess.PIPE}
    done = run_hwprof("count", "sh", "-c", "exit 3", stdout=pipe, **options)
    os.close(pipe)
    assert (done.returncode, done.stderr) == (3, "")


@pytest.mark.parametrize("closing", [">&-", "<&- 2>&-"])
def test_hwprof_may_start_with_its_streams_closed(closing):
    words = [*HWPROF, "count", "--format", "json", "sh", "-c", "exit 3"]
    done = subprocess.run(["sh", "-c", f'"$@" {closing}', "sh", *words], capture_output=True)
    assert (done.returncode, done.stderr) == (3, b"")


def lua_copy(folder, size):
    original, *arguments = lua("fannkuch", size)
    return [shutil.copy(original, folder), *arguments]


@pytest.mark.parametrize("change", ['rm "$1"', 'cp --remove-destination /bin/sh "$1"'])
def test_counts_are_of_the_file_that_ran(tmp_path, change):
    command = ["sh", "-c", f'"$@"; {change}', "shim", *lua_copy(tmp_path, 7)]
    assert dispatches(count(command))["FORLOOP"] > 1000


def test_an_untraced_program_that_replaces_its_file_is_still_read(tmp_path):
    copy, *arguments = lua_copy(tmp_path, 9)
    replace = f"os.execute('cp --remove-destination /bin/sh {copy}')"
    command = [copy, "-e", replace, *arguments]
    result = hwprof.profile(command, trace=False, stdout=subprocess.DEVNULL)
    assert "GETTABLE" in set(result.opcodes.name)


@pytest.mark.parametrize(
    ("change", "trace"), [('cp /bin/sh "$1"; "$1" -c :', None), ('mv "$1.new" "$1"', False)]
)
def test_a_file_that_is_lost_is_not_mistaken_for_its_successor(tmp_path, change, trace):
    shutil.copy("/bin/sh", tmp_path / "lua5.4.new")
    command = ["sh", "-c", f'"$@"; {change}', "shim", *lua_copy(tmp_path, 9)]
    result = hwprof.profile(command, trace=trace, stdout=subprocess.DEVNULL)
    assert any("changed during the run" in note for note in result.notes)
    assert result.rows("functions")[0]["name"] == "[lua5.4]"


def test_a_running_process_whose_file_was_upgraded_is_still_read(tmp_path):
    original, *arguments = habit("late")
    copy = shutil.copy(original, tmp_path)
    pipe = subprocess.PIPE
    with subprocess.Popen([copy, *arguments], stdin=pipe, stdout=pipe) as running:
        running.stdout.readline()
        os.remove(copy)
        shutil.copy("/bin/sh", copy)
        result = hwprof.profile(pid=running.pid, duration=0.3, trace=False)
        running.communicate()
    assert result.opcodes.time_pct.sum() > 50
