"""Constants that a file stores packed or sparse."""

import numpy as np
import pytest
from support.tflite_writer import Model, Operator, constant, sparse

from zeropoint import InvalidModel
from zeropoint.frontends.tflite import parse


def stored(x):
    return parse(bytes(Model(Operator("DENSIFY", [x], [x.like()]))))[0].tensors[0]


@pytest.mark.parametrize(
    ("dtype", "values", "packed"), [("int4", [-8, 7, -1], [0x78, 0x0F]), ("int2", [-2, 1, 0, -1, 1], [0xC6, 0x01])]
)
def test_narrow_values_share_a_byte_lowest_first(dtype, values, packed):
    record = stored(constant(values, dtype, 1.0))
    assert record.data.tolist() == packed
    assert (record.array().dtype, record.array().tolist()) == (np.int8, values)


@pytest.mark.parametrize("block", [1, 4])
def test_a_sparse_constant_is_read_as_a_dense_one(block, rng):
    dense = rng.integers(1, 9, (3, 2, 8)) * (rng.random((3, 2, 8)) < 0.15)
    record = stored(sparse(dense, "float32", block=block))
    assert record.data.size < 4 * dense.size
    assert np.array_equal(record.array(), dense)


def test_sparse_segments_that_start_past_the_first_index_are_refused():
    x = sparse([[0, 0, 1]], "float32")
    compressed_level = x.fields[6][2][-1]
    compressed_level[3][0] += 1
    with pytest.raises(InvalidModel, match="sparse indices of axis 1"):
        stored(x).array()


def test_a_sparse_index_outside_its_axis_is_refused():
    x = sparse([[0, 0, 1]], "float32")
    x.shape = (1, 2)
    with pytest.raises(InvalidModel, match="sparse indices of axis 1"):
        stored(x).array()
