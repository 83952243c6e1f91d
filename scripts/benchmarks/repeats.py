"""What `stat` takes for many runs of a short program, beside `perf stat`."""

from benchmarks._common import FIXTURES, HWPROF, side_by_side

COMMAND = ["lua5.4", FIXTURES / "workloads/lua/nbody.lua", 5000]


def main():
    for runs in 10, 300:
        options = ["stat", "-r", runs, "-e", "page-faults:u", "--", *COMMAND]
        ours, theirs = side_by_side([[*HWPROF, *options], ["perf", *options]])
        print(f"       {runs} runs: {ours:.2f} s, perf stat {theirs:.2f} s")
