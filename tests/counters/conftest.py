import pytest

from tests.support import FIXTURES
from tests.vms import compile_source


@pytest.fixture(scope="session")
def known():
    return compile_source(FIXTURES / "pmu/known.c", flags="-O2 -w -pthread")
