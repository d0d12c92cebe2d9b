"""The results that nGraph's own tests expect."""

import json

import numpy as np
import pytest
from support.compare import assert_identical
from support.needs import shared
from support.ngraph import Feeds

from zeropoint import ngraph as ng

COUNTS = {"quantize_cpu": 9, "quantize_more": 59}
DATA = ("input", "input0", "input1", "input2", "filter", "bias", "sum_input")
AFFINE = [f"{owner}_{part}" for owner in ("input", "filter", "output") for part in ("scale", "zero_point")]


def array(tensor):
    return np.array(tensor["data"], getattr(ng, tensor["dtype"])).reshape(tensor["shape"])


def build(op, attributes, nodes, output_type):
    if op == "QuantizedConcat":
        inputs, mins, maxs = ([nodes[f"{role}{i}"] for i in range(len(nodes) // 3)] for role in ("input", "min", "max"))
        return ng.QuantizedConcat(inputs, attributes["axis"], mins, maxs)
    operands = [nodes.pop(role) for role in ("input", "filter") if role in nodes]
    if "input_scale" in nodes:
        return getattr(ng, op)(*operands, *attributes.values(), *(nodes[role] for role in AFFINE), output_type)
    if op in ("Quantize", "Dequantize"):
        attributes = attributes | {"output_type": output_type}
    if op == "Quantize":
        attributes["round_mode"] = ng.RoundMode[attributes["round_mode"]]
    return getattr(ng, op)(*operands, **attributes, **nodes)


@pytest.mark.parametrize("constant_scales", [True, False], ids=["constants", "parameters"])
@pytest.mark.parametrize(("file", "index"), [(file, i) for file, count in COUNTS.items() for i in range(count)])
def test_vector(backend, file, index, constant_scales):
    vectors = json.loads(shared(f"conformance/ngraph/{file}.json").read_text())["tests"]
    assert len(vectors) == COUNTS[file]
    vector, feeds = vectors[index], Feeds()
    nodes = {role: feeds.node(array(x), constant_scales and role not in DATA) for role, x in vector["inputs"].items()}
    expected = array(vector["expected"])

    actual = feeds.run(backend, build(vector["op"], vector["attributes"], nodes, expected.dtype))

    if "max_ulp" in vector:
        assert actual.dtype == expected.dtype
        np.testing.assert_array_max_ulp(actual, expected, vector["max_ulp"])
    else:
        assert_identical(actual, expected, vector["name"])
