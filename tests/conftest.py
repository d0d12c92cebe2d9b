import zlib

import numpy as np
import pytest
from support.backends import BACKENDS, TARGETS


@pytest.fixture
def rng(request):
    """A generator seeded by the test's name, so that a failure repeats when the test is run alone."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture(params=BACKENDS)
def backend(request):
    """The options of the reference executor, and of each native target."""
    return BACKENDS[request.param]


@pytest.fixture(params=TARGETS)
def target(request):
    return request.param
