"""Reading what users write, and writing files whole or not at all."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from hwprof.errors import HwprofError

StrPath = str | os.PathLike[str]


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "hwprof")


def read_text(path: StrPath, limit: int = 16 << 20) -> str:
    """Read a UTF-8 file of at most `limit` bytes, with or without a byte-order mark."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(limit + 1)
    except OSError as error:
        raise HwprofError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    except UnicodeDecodeError:
        raise HwprofError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from None
    if len(text) > limit:
        raise HwprofError(f"{path} is over the limit of {limit >> 20} MB.", "Check the path.")
    return text


def read_toml(path: StrPath) -> dict[str, Any]:
    import tomllib

    try:
        # Text pasted from a web page brings no-break spaces.
        return tomllib.loads(read_text(path, 1 << 20).replace("\N{NO-BREAK SPACE}", " "))
    except (ValueError, RecursionError) as error:
        raise HwprofError(
            f"{path} is not valid TOML: {error}.",
            "Write key = \"text\" with straight quotes, or 'text' if it has backslashes. "
            "Put a # before a title.",
        ) from None


def check_writable(path: StrPath, force: bool) -> None:
    """Fail now, rather than after a long run, if `path` cannot be written."""
    target = Path(path)
    if target.is_dir():
        raise HwprofError(f"{path} is a folder.", "Name a file.")
    if target.exists() and not target.is_file():
        raise HwprofError(f"{path} is not a regular file.", "Name a file.")
    if target.exists() and not force:
        raise HwprofError(f"{path} exists.", "Choose another name, or replace it with --force.")
    if not target.parent.is_dir():
        raise HwprofError(f"The folder {target.parent} does not exist.", "Create it first.")
    if not os.access(target.parent, os.W_OK):
        raise HwprofError(f"The folder {target.parent} is not writable.", "Choose another.")


@contextlib.contextmanager
def atomic_file(path: StrPath, *, force: bool, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """A file to write, which appears at `path` only once it is whole."""
    check_writable(path, force)
    target = Path(path).resolve()
    partial = target.with_name(f".hwprof-{os.urandom(8).hex()}")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
        partial.replace(target)
    except OSError as error:
        raise HwprofError(
            f"Cannot write {path}: {error.strerror}.", "Free some space or choose another folder."
        ) from None
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: StrPath, data: bytes, *, force: bool, mode: int = 0o666) -> None:
    with atomic_file(path, force=force, mode=mode) as file:
        file.write(data)
