"""Modelled instructions and L1-I misses beside Cachegrind's."""

from benchmarks._common import target
from benchmarks._workloads import SIX, profile, workload
from tests.cachegrind import CACHES, cachegrind


def main():
    worst, cache_met = 0, []
    print(f"{'workload':22} instructions  L1-I per 1,000: model, Cachegrind")
    for language in "lua5.4", "python":
        for name in *SIX, "mixed":
            command = workload(language, name)
            counted, result = cachegrind(command, *CACHES), profile(command)
            instructions, misses = counted["Ir"], counted["I1mr"]
            error = result.totals["instructions"] / instructions - 1
            ours, theirs = result.per_1000_instructions["l1i_misses"], 1000 * misses / instructions
            print(f"{language + ' ' + name:22} {error:+12.1%} {ours:22.2f} {theirs:11.2f}")
            worst = max(worst, abs(error))
            cache_met.append(abs(ours - theirs) <= max(0.3, 0.2 * theirs))
    target("instructions within 10%", f"worst {worst:.1%}", worst <= 0.1)
    target(
        "L1-I within 20% or 0.3 per 1,000", f"{sum(cache_met)} of {len(cache_met)}", all(cache_met)
    )
