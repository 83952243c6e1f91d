"""What a page has beyond the blocks of a terminal report."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hwprof.render.document import Block, Column, Grid, Paragraph
from hwprof.result import Row


@dataclass
class Heading:
    text: str


class Tile(NamedTuple):
    value: str
    label: str
    source: str | None


@dataclass
class Tiles:
    """A few headline figures."""

    tiles: Sequence[Tile]


@dataclass
class Chart:
    """`svg` is markup. Two charts in a row that are not `wide` stand side by side."""

    title: str
    caption: str
    svg: str
    wide: bool


@dataclass
class Finding:
    rule: str
    message: str
    advice: str | None


class CodeLine(NamedTuple):
    text: str
    address: int | None = None
    samples: int | None = None
    remark: str | None = None
    style: str = ""  # a class of page.css: label, ir or jump


@dataclass
class Code:
    """Annotated disassembly. Each line's share is of the samples in the listing."""

    title: str
    lines: Sequence[CodeLine]
    source: str = "timer"


@dataclass
class Measure(Column):
    """A column that names its source, may explain itself, and may draw its values as bars."""

    source: str | None = None
    hint: str | None = None
    bar: bool = False


@dataclass
class Explorer(Grid):
    """A table whose rows open. A chart's mark that `opens` a row's first cell leads to it."""

    detail: Callable[[Row], "Sequence[Part]"] = field(kw_only=True)


Part = Block | Heading | Tiles | Chart | Finding | Code


def split_answer(viewed: Sequence[Block]) -> tuple[Sequence[Block], Sequence[Block]]:
    """The first sentence with the plain paragraphs that follow it, and then the evidence."""
    plain = (isinstance(block, Paragraph) and not block.strong for block in viewed[1:])
    end = next((index for index, is_plain in enumerate(plain, 1) if not is_plain), len(viewed))
    return viewed[:end], viewed[end:]


def after_answer(viewed: Sequence[Block], added: Iterable[Part]) -> list[Part]:
    answer, evidence = split_answer(viewed)
    return [*answer, *added, *evidence]
