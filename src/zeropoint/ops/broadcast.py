"""Repeating a tensor."""

import numpy as np

from zeropoint.errors import InvalidModel
from zeropoint.ir import Op, Shape, Tensor, TensorType, define_op
from zeropoint.ops.checks import expect_per_tensor


@define_op
class Broadcast(Op):
    """Repeats the input along its axes of size 1, up to a shape of the same rank."""

    shape: Shape

    takes_complex = True

    def infer(self, x: TensorType) -> TensorType:
        expect_per_tensor("input", x)
        if x.rank != len(self.shape) or any(size not in (1, to) for size, to in zip(x.shape, self.shape, strict=True)):
            raise InvalidModel(f"shape {list(x.shape)} does not broadcast to {list(self.shape)}")
        return x.with_shape(self.shape)

    def reference(self, x: Tensor) -> np.ndarray:
        return np.broadcast_to(x.data, self.shape)
