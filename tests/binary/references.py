"""What binutils say about a file, and short ways to ask hwprof the same."""

import re
import subprocess

from hwprof.binary.elf import Binary
from hwprof.binary.loop import map_loop
from hwprof.binary.ranking import rank
from tests.support import need

LIBRARIES = "/usr/lib/x86_64-linux-gnu"
CROSS = "aarch64-linux-gnu-"


def tool(program, *arguments):
    command = [need(program), *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def best_loop(path, names=None):
    binary = Binary(path)
    return map_loop(binary, next(iter(rank(binary))), names)


def compile_text(text, folder, *flags, suffix="c"):
    (folder / f"x.{suffix}").write_text(text)
    subprocess.run([need("gcc"), "-O2", f"x.{suffix}", *flags, "-o", "x"], cwd=folder, check=True)
    return folder / "x"


def stripped(path, folder, prefix=""):
    tool(f"{prefix}strip", path, "-o", folder / "stripped")
    return folder / "stripped"


def symbols(path, prefix=""):
    lines = (line.split() for line in tool(f"{prefix}nm", "--defined-only", path).splitlines())
    return {name: int(address, 16) for address, _, name in lines}


def instructions(path, functions, prefix=""):
    """objdump's {address: text} for the functions whose names match a pattern."""
    listing = tool(f"{prefix}objdump", "-d", "--no-show-raw-insn", path)
    found = {}
    for name, body in re.findall(r"^\w+ <(.*)>:\n((?:.+\n)+)", listing, re.MULTILINE):
        if re.fullmatch(functions, name):
            found |= {int(a, 16): text for a, text in re.findall(r"^ *(\w+):\t(.*)", body, re.M)}
    return found


def indirect_jumps(path, functions, prefix=""):
    code = instructions(path, functions, prefix)
    return sorted(at for at, text in code.items() if re.match(r"(notrack )?jmp +\*|br\t", text))


def dwarf_labels(path):
    """readelf's {name: (address, line)}."""
    dump = tool("readelf", "--debug-dump=info", path)
    labels = {}
    for entry in re.findall(r"\(DW_TAG_label\)\n((?:    <.*\n)+)", dump):
        values = {
            name: text.split()[-1] for name, text in re.findall(r"DW_AT_(\w+) *: (.*)", entry)
        }
        if "name" in values and "low_pc" in values:
            name = values["name"] + "'" * list(labels).count(values["name"])
            labels[name] = int(values["low_pc"], 16), int(values["decl_line"])
    return labels
