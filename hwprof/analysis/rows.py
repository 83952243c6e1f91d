"""A profile's tables: opcodes, functions, and who called what."""

from collections import Counter, defaultdict
from typing import TypeVar

from hwprof.analysis.modelled import SHARED_CODE, Figures
from hwprof.analysis.places import FunctionKey
from hwprof.analysis.run import Run
from hwprof.binary.loop import SHARED, Opcode
from hwprof.result import Row, Table

EVENTS = ("instructions", "indirect_misses", "conditional_misses", "l1i_misses")
_OPCODE_COLUMNS = [
    *("opcode", "name", "dispatches", "time_pct", "total_pct", "instructions_per_dispatch"),
    *EVENTS,
    *("address", "size", "alignment"),
]
_LEAST_DISPATCHES_SEEN = 10
_MOST_FUNCTIONS, _MOST_HOT_ADDRESSES = 500, 4000

K = TypeVar("K")


class _Events:
    """Each event's count by handler and by function, from the source of its total."""

    def __init__(self, run: Run) -> None:
        self.by_handler: dict[str, dict[int, float]] = {}
        self.by_function: dict[str, dict[FunctionKey, float]] = {}
        self.sampled: set[str] = set()
        for metric in EVENTS:
            total, model = run.totals.values[metric], run.modelled
            if total is None:
                continue
            if run.totals.sources[metric] == "hardware" and (shares := run.shares(metric)):
                shares.rescale(total)
                self.by_handler[metric] = shares.handlers
                self.by_function[metric] = shares.functions
                self.sampled.add(metric)
            elif model:
                scale = total / (model.totals[metric] or 1)
                self.by_handler[metric] = _column(model.by_handler, metric, scale)
                self.by_function[metric] = _column(model.by_function, metric, scale)


def _column(figures: dict[K, Figures], metric: str, scale: float) -> dict[K, float]:
    return {key: each[metric] * scale for key, each in figures.items() if each["instructions"]}


def tables_of(run: Run) -> dict[str, Table]:
    events, calls = _Events(run), _time_by_caller(run)
    names = handler_names(run)
    call_rows = [
        {"opcode": names[handler], "function": function.name, "time_pct": 100 * share}
        for handler, called in calls.items()
        for function, share in called.items()
        if share >= 1e-4
    ]
    return {
        "opcodes": Table(_OPCODE_COLUMNS, _opcode_rows(run, events, calls)),
        "functions": Table(
            ["name", "time_pct", *EVENTS, "file", "address"], _function_rows(run, events)
        ),
        "calls": Table(["opcode", "function", "time_pct"], _busiest_first(call_rows)),
        "hot_code": Table(["address", "samples"], _hot_code(run)),
    }


def _busiest_first(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (-(row["time_pct"] or 0), -(row.get("dispatches") or 0)))


def _aliases(run: Run) -> dict[int, list[Opcode]]:
    """The opcodes that lead to each handler, the most dispatched first."""
    found = defaultdict(list)
    counts = run.dispatches or Counter()
    opcodes = run.interpreter.loop.opcodes if run.interpreter else []
    for opcode in sorted(opcodes, key=lambda opcode: -counts[opcode.number]):
        if opcode.address:
            found[opcode.address].append(opcode)
    return found


def handler_names(run: Run) -> dict[int, str]:
    return {handler: opcodes[0].name for handler, opcodes in _aliases(run).items()}


def _time_by_caller(run: Run) -> dict[int, dict[FunctionKey, float]]:
    """The timer says how long a function took, and the model for which handlers it ran."""
    calls: dict[int, dict[FunctionKey, float]] = defaultdict(dict)
    if run.time and run.modelled:
        times = run.time.functions | {SHARED_CODE: run.time.handlers.get(SHARED, 0)}
        for function, share in times.items():
            work = run.modelled.calls.get(function, {})
            total = sum(work.values())
            for handler, instructions in work.items():
                if handler is not None and (
                    run.handler_dispatches is None or run.handler_dispatches[handler]
                ):
                    calls[handler][function] = share * instructions / total
    return calls


def _opcode_rows(
    run: Run, events: _Events, calls: dict[int, dict[FunctionKey, float]]
) -> list[Row]:
    rows = []
    for handler, opcodes in _aliases(run).items():
        figures = _handler_figures(run, events, handler, sum(calls.get(handler, {}).values()))
        entered = run.handler_dispatches[handler] if run.handler_dispatches else None
        # Without counts, nothing tells apart the opcodes that share a handler.
        for opcode in opcodes[:1] if run.dispatches is None else opcodes:
            count = None if run.dispatches is None else run.dispatches[opcode.number]
            part = count / entered if count is not None and entered else 1
            row: Row = {"opcode": opcode.number, "name": opcode.name, "dispatches": count}
            row |= {
                name: None if value is None else value * part for name, value in figures.items()
            }
            row["instructions_per_dispatch"] = _instructions_per_dispatch(run, events, handler)
            row |= {"address": handler, "size": opcode.size, "alignment": opcode.alignment}
            if count or (count is None and (row["time_pct"] or row["instructions"])):
                rows.append(row)
    if run.time and run.time.handlers.get(SHARED):
        shared = _handler_figures(run, events, SHARED, 0) | {"total_pct": None}
        rows.append({"name": SHARED_CODE.name, **shared})
    return _busiest_first([_tidy(row, _OPCODE_COLUMNS) for row in rows])


def _handler_figures(
    run: Run, events: _Events, handler: int, in_calls: float
) -> dict[str, float | None]:
    own = run.time.handlers.get(handler, 0) if run.time else None
    figures: dict[str, float | None] = {
        metric: events.by_handler.get(metric, {}).get(
            handler, 0 if metric in events.sampled else None
        )
        for metric in EVENTS
    }
    figures["time_pct"] = None if own is None else 100 * own
    figures["total_pct"] = None if own is None or not run.modelled else 100 * (own + in_calls)
    return figures


def _instructions_per_dispatch(run: Run, events: _Events, handler: int) -> float | None:
    model = run.modelled
    if model and model.dispatches_seen.get(handler, 0) >= _LEAST_DISPATCHES_SEEN:
        return model.by_handler[handler]["instructions"] / model.by_handler[handler]["executions"]
    if "instructions" in events.sampled and run.handler_dispatches:
        instructions = events.by_handler["instructions"].get(handler)
        return instructions and instructions / (run.handler_dispatches[handler] or 1)
    return None


def _function_rows(run: Run, events: _Events) -> list[Row]:
    rows: list[Row] = [
        {"name": function.name, "time_pct": 100 * share}
        | {metric: events.by_function.get(metric, {}).get(function) for metric in EVENTS}
        | {"file": function.file, "address": function.address}
        for function, share in (run.time.functions if run.time else {}).items()
    ]
    rows = _busiest_first(rows)
    if rest := rows[_MOST_FUNCTIONS:]:
        others = {"name": f"[{len(rest)} others]", "time_pct": sum(row["time_pct"] for row in rest)}
        rows[_MOST_FUNCTIONS:] = [dict.fromkeys(rest[0]) | others]
    return [_tidy(row, list(row)) for row in rows]


def _tidy(row: Row, columns: list[str]) -> Row:
    counts = {metric: round(row[metric]) for metric in EVENTS if row[metric] is not None}
    return {column: counts.get(column, row.get(column)) for column in columns}


def samples_by_address(run: Run) -> dict[int, int]:
    """The timer's samples in the interpreter's file."""
    path = run.interpreter.binary.path if run.interpreter else None
    found = ((run.places.address(at), n) for at, n in run.samples.items() if at[0] == path)
    return {address: count for address, count in found if address is not None}


def _hot_code(run: Run) -> list[Row]:
    """Timer samples at each instruction of the interpreter's file."""
    found = Counter(samples_by_address(run)).most_common(_MOST_HOT_ADDRESSES)
    return [{"address": address, "samples": count} for address, count in sorted(found)]
