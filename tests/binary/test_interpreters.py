"""Debian 12's interpreters, whose figures were taken with objdump."""

import opcode
import re
import sys
import sysconfig
from pathlib import Path

import pytest

import hwprof
from hwprof.binary.debug_files import debug_file
from hwprof.binary.elf import Binary
from hwprof.binary.flow import Flow
from hwprof.binary.functions import bounds_of
from hwprof.binary.loop import function_of, map_loop
from hwprof.binary.tables import find_tables
from tests.binary.references import LIBRARIES, best_loop, dwarf_labels, tool
from tests.support import missing, need

ZERO = "/usr/lib/jvm/java-17-openjdk-amd64/lib/zero/libjvm.so"


@pytest.mark.parametrize(
    ("program", "style", "entries", "handlers", "sites", "name"),
    [
        ("lua5.1", "a switch", 38, 38, 1, "FORLOOP"),
        ("lua5.3", "a switch", 46, 46, 1, "IDIV"),
        ("lua5.4", "computed goto", 83, 83, 3, "MMBINK"),
        ("luajit", "computed goto", 154, 153, 93, "FORL"),
        ("/usr/bin/python3.11", "computed goto", 256, 183, 229, "BINARY_OP_ADD_INT"),
        ("/usr/bin/ruby", "direct threading", 202, 201, 124, "opt_plus"),
        ("php8.2", "direct threading", 3451, 999, 1321, "op_0"),
        (f"{LIBRARIES}/libsqlite3.so.0", "a switch", 182, 149, 1, "ResultRow"),
        ("mruby", "computed goto", 106, 104, 31, "op_0"),
        ("/usr/bin/ocamlrun", "direct threading", 149, 147, 127, "op_0"),
        ("pypy3", "a switch", 206, 124, 1, "op_0"),
        (ZERO, "computed goto", 256, 216, 210, "invokeinterface"),
        ("/usr/bin/perl", "call threading", 414, 309, 1, "padsv"),
    ],
)
def test_the_loop_is_found_from_the_code_alone(program, style, entries, handlers, sites, name):
    result = hwprof.audit(need(program))
    table = result.table
    assert (table["dispatch"], table["entries"], table["handlers"]) == (style, entries, handlers)
    # The distribution's updates move a few jumps.
    assert result.dispatch_sites == pytest.approx(sites, rel=0.03)
    assert len(result.rows("opcodes")) == entries
    assert name in [row["name"] for row in result.rows("opcodes")]


def test_handlers_equal_the_dwarf_labels_of_lua():
    library = need(f"{LIBRARIES}/liblua5.4.so.0")
    debug = debug_file(Binary(library)) or missing("liblua5.4-0-dbg is not installed")
    labels = dwarf_labels(debug.path)
    rows = hwprof.audit(library).rows("opcodes")
    ours = {
        f"L_OP_{r['name']}": (r["address"], int(r["source"].removeprefix("lvm.c:"))) for r in rows
    }
    assert len(set(ours.values()) & set(labels.values())) == 83
    # readelf 2.40 garbles four of the names that dwz moved.
    assert len(ours.items() & labels.items()) == len(ours.keys() & labels.keys()) >= 79


@pytest.mark.parametrize("version", ["5.1", "5.4"])
def test_debug_files_give_the_same_names_as_our_lists(version, monkeypatch):
    library = need(f"{LIBRARIES}/liblua{version}.so.0")
    if not debug_file(Binary(library)):
        missing(f"liblua{version}-0-dbg is not installed")
    shipped = best_loop(library).naming
    monkeypatch.setattr("hwprof.binary.names.known._known_vms", list)
    from_dwarf = best_loop(library).naming
    assert "debug information" in from_dwarf.source
    assert from_dwarf.names == shipped.names


def test_names_of_this_python_equal_its_opcode_module():
    shared = sysconfig.get_config_var("Py_ENABLE_SHARED")
    library = Path(sysconfig.get_config_var("LIBDIR"), sysconfig.get_config_var("INSTSONAME"))
    rows = hwprof.audit(library if shared and library.exists() else sys.executable).rows("opcodes")
    names = {row["opcode"]: row["name"] for row in rows}
    for name, number in opcode.opmap.items():
        assert names.get(number, name) == name


def test_both_tables_of_an_older_cpython_are_one_loop():
    found = sorted(Path.home().glob(".pyenv/versions/3.10*/lib/libpython3.10.so"))
    if not found:
        pytest.skip("pyenv has no CPython 3.10")
    loop = best_loop(found[0])
    goto, switch = loop.tables
    assert (goto.style, switch.style) == ("goto", "switch")
    assert switch.by_opcode[124] == goto.by_opcode[124] == loop.opcodes[124].address
    assert loop.opcodes[124].name == "LOAD_FAST"


def test_copies_of_a_loop_share_its_opcodes():
    loop = best_loop(need(ZERO))
    iadd = 0x60  # in the JVM specification
    assert (loop.opcodes[iadd].name, loop.opcodes[0xB9].name) == ("iadd", "invokeinterface")
    assert len(loop.tables) == 4
    assert len({table.targets[iadd] for table in loop.tables}) == 4
    assert {loop.owner(table.targets[iadd]) for table in loop.tables} == {loop.table.targets[iadd]}


def test_a_parser_is_not_an_interpreter():
    library = need(f"{LIBRARIES}/libsqlite3.so.0")
    largest = max(hwprof.audit(library).rows("candidates"), key=lambda row: row["handlers"])
    assert (largest["function"], largest["reason"]) == ("sqlite3Parser", "a table-driven parser")


def test_luas_lexer_and_collector_are_not_interpreters():
    binary = Binary(need("lua5.4"))
    if not debug_file(binary):
        missing("liblua5.4-0-dbg is not installed")
    ordinary = {"llex", "freeobj", "propagatemark", "reallymarkobject", "match_class"}
    tables = [table for table in find_tables(binary) if function_of(binary, table) in ordinary]
    assert len(tables) >= len(ordinary)
    assert not any(map_loop(binary, table).is_interpreter for table in tables)


@pytest.mark.parametrize("program", ["/usr/bin/perl", "lua5.4", "/usr/bin/python3.11"])
def test_no_switch_table_is_read_past_its_range_check(program):
    binary = Binary(need(program))
    checked = 0
    for table in find_tables(binary):
        function = bounds_of(binary).around(max(table.targets))
        if table.style == "switch" and len(function) < 4000:
            lookups = [v.lookup for v in Flow(binary).explore([function.start]).indirect.values()]
            for lookup in lookups:
                if lookup and lookup.table == table.address and lookup.check:
                    assert len(table.targets) == lookup.entries
                    checked += 1
    assert checked > 20


@pytest.mark.parametrize("version", ["5.1", "5.3", "5.4"])
def test_lua_names_equal_the_compilers_listing(version, tmp_path):
    source, compiled = tmp_path / "x.lua", tmp_path / "x.out"
    source.write_text("local t = {...} for i = 1, #t do t[i] = -t[i] .. i % 2 end return f(t)")
    listing = tool(f"luac{version}", "-l", "-s", "-o", compiled, source)
    listed = re.findall(r"\[\S+\]\s+([A-Z0-9]+)", listing)
    numbers = {o.name: o.number for o in best_loop(need(f"lua{version}")).opcodes}
    code, mask = compiled.read_bytes(), 0x7F if version == "5.4" else 0x3F
    wanted = [numbers[name] for name in listed]
    assert len(set(wanted)) > 8
    assert any(
        [byte & mask for byte in code[start::4][: len(wanted)]] == wanted
        for start in range(len(code))
    )


def test_luajit_names_equal_its_own_listing(tmp_path):
    luajit, source = need("luajit"), tmp_path / "x.lua"
    source.write_text("""
        local function f(...) local t = {...} for i = 1, #t do t[i] = -t[i] .. i % 2 end end
        local util = require("jit.util")
        for pc = 1, util.funcinfo(f).bytecodes - 1 do
            print(util.funcbc(f, pc) % 256, require("jit.bc").line(f, pc):match("%u%w+"))
        end""")
    listed = {int(n): name for n, name in map(str.split, tool(luajit, source).splitlines())}
    assert len(listed) > 8
    assert listed.items() <= best_loop(luajit).naming.names.items()
