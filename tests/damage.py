"""Seeded damage to a good file, for the tests that bad input gives only clear errors."""

import os
import re

from hypothesis import settings
from hypothesis import strategies as st

# Raise it for a longer search.
fuzzing = settings(max_examples=int(os.environ.get("HWPROF_FUZZ_EXAMPLES", 60)))

_ODD = [
    *(b"", b"0", b"-1", b"1.5", b"1e999", b"nan", b"9" * 30, b"9" * 5000, b"0x", b"true", b"null"),
    *(b"\n", b"\r", b"\t", b"\0", b"\xff", b",", b"=", b'"', b"(", b")", b"[" * 2000, b"{}", b"[]"),
    *("\N{SUPERSCRIPT TWO}".encode(), "\N{LEFT DOUBLE QUOTATION MARK}".encode()),
]


def damaged(good, random):
    """A few words or lines are replaced, repeated or lost, or the end is cut off."""
    for _ in range(random.randint(1, 3)):
        unit = random.choice([rb"\w+", rb"\w+", rb"\d+", rb"\W", rb".*\n"])
        found = list(re.finditer(unit, good))
        if not found:
            break
        hit, other = random.choice(found), random.choice(found)[0]
        rest = b"" if random.random() < 0.05 else good[hit.end() :]
        good = good[: hit.start()] + random.choice([other, random.choice(_ODD)]) + rest
    return good


randoms = st.randoms(use_true_random=True)
