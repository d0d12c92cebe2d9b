"""The ten real models of the speed suite, against LiteRT's stored results."""

import json
import zlib

import numpy as np
import pytest
from support.compare import assert_identical
from support.needs import shared

import zeropoint

MODELS = """
mobilenet_v2_int8 mobilenet_v2_uint8 mobilenet_v1_025_uint8 deeplabv3_uint8 movenet_int8
tiny_ad_int8 tiny_kws_int8 tiny_resnet8_int8 tiny_resnet_large_int8 tiny_vww_int8
""".split()


@pytest.mark.parametrize("model", MODELS)
def test_outputs_and_every_tensor_match_litert(model, backend):
    session = zeropoint.load(shared(f"models/tflite/{model}.tflite"), **backend)
    golden = np.load(shared(f"models/golden/{model}.npz"))
    checksums = json.loads(shared("models/golden/tensor_crc32.json").read_text())[model]

    tensors = session.trace(golden["in0"])
    assert [key for key, crc in checksums.items() if zlib.crc32(tensors[int(key)].tobytes()) != crc] == []
    for _ in range(2):  # The second run meets what the first left in the arena.
        (output,) = session.run(golden["in0"])
        assert_identical(output, golden["out0"])
