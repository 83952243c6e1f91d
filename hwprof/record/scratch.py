"""A private temporary folder that goes away even if hwprof is killed."""

import contextlib
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

# Its input ends when hwprof dies. It then waits for each process that has a file NAME.PID there.
_JANITOR = """
read -r nothing
while sleep 1; do
    for file in "$1"/*; do [ -e "/proc/${file##*.}/exe" ] && continue 2; done
    break
done
rm -rf -- "$1"
"""


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="hwprof-", ignore_cleanup_errors=True) as folder:
        command, nowhere = ["/bin/sh", "-c", _JANITOR, "hwprof", folder], subprocess.DEVNULL
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, start_new_session=True
        ) as janitor:
            try:
                yield Path(folder)
            finally:
                janitor.kill()
