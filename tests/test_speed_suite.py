"""The ten real models of the speed suite, against LiteRT's stored results."""

import json
import zlib

import numpy as np
import pytest
from support.compare import assert_identical
from support.needs import SPEED_SUITE, shared

import zeropoint


@pytest.mark.parametrize("model", SPEED_SUITE)
def test_outputs_and_every_tensor_match_litert(model, backend):
    session = zeropoint.load(shared(f"models/tflite/{model}.tflite"), **backend)
    golden = np.load(shared(f"models/golden/{model}.npz"))
    checksums = json.loads(shared("models/golden/tensor_crc32.json").read_text())[model]

    tensors = session.trace(golden["in0"])
    assert [key for key, crc in checksums.items() if zlib.crc32(tensors[int(key)].tobytes()) != crc] == []
    for _ in range(2):  # The second run meets what the first left in the arena.
        (output,) = session.run(golden["in0"])
        assert_identical(output, golden["out0"])
