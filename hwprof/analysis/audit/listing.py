"""A handler's disassembly, alone or beside that of another build."""

import os
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import cache
from itertools import zip_longest

from hwprof.analysis.audit.handlers import callee
from hwprof.analysis.audit.subject import Subject
from hwprof.binary.arch.base import ABSOLUTE, NEXT, Instruction, Kind
from hwprof.binary.dwarf.info import debug_info
from hwprof.binary.dwarf.lines import Line
from hwprof.binary.elf import Binary
from hwprof.errors import HwprofError
from hwprof.files import read_text
from hwprof.result import Row, Table

_NUMBER = re.compile(r"#?0x[0-9a-f]+")


def parts_of(subject: Subject, opcode: str | int) -> Iterator[tuple[str, Instruction]]:
    """Its own code from its entry on, then the shared code on its fast path."""
    _, handler = subject.handler_of(opcode)
    hot = {block.start for block in handler.hot_blocks}
    blocks = sorted(
        handler.blocks,
        key=lambda b: (b.start != handler.address, b.start not in hot, b.start < handler.address),
    )
    own = {instruction.address for block in blocks for instruction in block.instructions}
    for block in blocks:
        part = "hot" if block.start in hot else "cold"
        yield from ((part, instruction) for instruction in block.instructions)
    yield from (("shared", i) for i in handler.cycle if i.address not in own)


def disassembly(subject: Subject, opcode: str | int) -> Table:
    binary, usage = subject.loop.binary, subject.usage
    source_text = cache(lambda path: _source(path, binary))
    rows = []
    for part, instruction in parts_of(subject, opcode):
        line: Line | None = debug_info(binary).line_at(instruction.address)
        code = source_text(line.file)[line.number - 1 : line.number] if line else []
        rows.append(
            {
                "address": instruction.address,
                "part": part,
                "text": instruction_text(binary, instruction),
                "samples": usage.samples.get(instruction.address, 0) if usage else None,
                "source": line and str(line),
                "code": code[0].strip() if code else None,
            }
        )
    return Table(["address", "part", "text", "samples", "source", "code"], rows)


def instruction_text(binary: Binary, instruction: Instruction) -> str:
    name = callee(binary, instruction) if instruction.meaning.kind is Kind.CALL else None
    return _short(instruction.text) + (f" <{name}>" if name else "")


def _source(path: str, binary: Binary) -> list[str]:
    """The file's lines, unless it has been changed since the build."""
    try:
        current = os.path.isfile(path) and os.path.getmtime(path) <= os.path.getmtime(binary.path)
        return read_text(path).split("\n") if current else []
    except HwprofError:
        return []


def _short(text: str) -> str:
    return text.replace(" ptr ", " ").replace(" + ", "+").replace(" - ", "-")


def _without_addresses(subject: Subject, opcode: str | int) -> list[str]:
    binary, lines = subject.loop.binary, []
    pages: set[str] = set()  # registers that hold the upper part of an address
    for _, instruction in parts_of(subject, opcode):
        meaning, text = instruction.meaning, instruction.text
        if meaning.kind is Kind.CALL and (name := callee(binary, instruction)):
            text = f"{instruction.mnemonic} {name}"
        elif meaning.target is not None:
            text = f"{text.rpartition(' ')[0]} LABEL"
        elif any(move.base in (NEXT, ABSOLUTE, *pages) for move in meaning.moves):
            text = (
                re.sub(r"rip [+-] \w+", "ADDRESS", text)
                if "rip" in text
                else _NUMBER.sub("ADDRESS", text)
            )
        elif not binary.position_independent:
            text = _NUMBER.sub(
                lambda n: "ADDRESS" if int(n[0].lstrip("#"), 16) in binary.span else n[0], text
            )
        for move in meaning.moves:
            (pages.add if move.base == ABSOLUTE else pages.discard)(move.to)
        if meaning.kind is not Kind.PADDING:
            lines.append(_short(text))
    return lines


def disassembly_diff(old: Subject, new: Subject, opcode: str | int) -> Table:
    """Rows of `mark` (" " same, "|" changed, "<" only old, ">" only new), `old` and `new`."""
    number, handler = new.handler_of(opcode)
    both_named = number in new.loop.naming.names and old.loop.naming.names
    before = _without_addresses(old, handler.name if both_named else number)
    after = _without_addresses(new, number)
    rows: list[Row] = []
    for _, a, a_end, b, b_end in SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        for left, right in zip_longest(before[a:a_end], after[b:b_end]):
            mark = " " if left == right else ">" if not left else "<" if not right else "|"
            rows.append({"mark": mark, "old": left, "new": right})
    return Table(["mark", "old", "new"], rows)
