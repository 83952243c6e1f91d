"""A loop's code as it lies in memory, piece by piece, for drawing."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from hwprof.analysis.audit.handlers import LINE
from hwprof.analysis.audit.subject import Subject
from hwprof.binary.loop import Loop
from hwprof.result import Row

if TYPE_CHECKING:  # an audit has no run, and need not load the model
    from hwprof.analysis.run import Run

COLUMNS = ["address", "size", "name", "samples", "dispatch_jump"]


def code_map(
    loop: Loop, samples: Mapping[int, int] | None = None, names: Mapping[int, str] | None = None
) -> list[Row]:
    """Runs of code with one owner, which is None for shared code.

    `samples` and the handlers' `names` are by address. A piece ends at each dispatch jump, and
    one with samples lies within a cache line.
    """
    rows: list[Row] = []
    sampled = sorted(samples or ())
    for piece in _pieces(loop, names or {at: h.name for at, h in Subject(loop).handlers.items()}):
        start, end = piece["address"], piece["address"] + piece["size"]
        inside = sampled[bisect_left(sampled, start) : bisect_left(sampled, end)]
        piece["samples"] = sum(samples[address] for address in inside) if samples else None
        if rows and _continues(rows[-1], piece):
            last = rows[-1]
            last["size"], last["dispatch_jump"] = end - last["address"], piece["dispatch_jump"]
            last["samples"] = last["samples"] + piece["samples"] if samples else None
        else:
            rows.append(piece)
    return rows


def code_map_of(run: "Run") -> list[Row]:
    """With the timer's samples, if there are enough of them, and the names that the profile has."""
    from hwprof.analysis.rows import handler_names, samples_by_address

    if not run.interpreter:
        return []
    samples = samples_by_address(run) if run.time else None
    return code_map(run.interpreter.loop, samples, handler_names(run))


def _pieces(loop: Loop, names: Mapping[int, str]) -> Iterator[Row]:
    """Blocks in address order, cut at cache lines."""
    graph = loop.graph
    owned = ((block, owner) for owner, blocks in graph.bodies.items() for block in blocks)
    for block, owner in sorted(owned, key=lambda pair: pair[0].start):
        name = names.get(owner)
        jump = next((i.address for i in block.instructions if i.address in graph.site_set), None)
        for line in range(block.start // LINE * LINE, block.end, LINE):
            start, end = max(line, block.start), min(line + LINE, block.end)
            ours = jump if jump is not None and start <= jump < end else None
            yield dict(zip(COLUMNS, (start, end - start, name, None, ours), strict=True))


def _continues(last: Row, piece: Row) -> bool:
    touching = last["address"] + last["size"] == piece["address"]
    same_line = last["address"] // LINE == piece["address"] // LINE
    unsampled = not last["samples"] and not piece["samples"]
    joinable = touching and last["name"] == piece["name"] and last["dispatch_jump"] is None
    return joinable and (same_line or unsampled)
