"""Ops that summarize a sliding window, channel by channel."""

import numpy as np

from zeropoint.arithmetic import Activation
from zeropoint.arithmetic.fixed_point import divide_away
from zeropoint.errors import InvalidModel
from zeropoint.ir import Op, Tensor, TensorType, define_op
from zeropoint.ops.checks import BYTES, FLOATS, expect_dtype, expect_per_tensor, expect_rank
from zeropoint.ops.window import NO_PADDING, Padding, Pair, Window


@define_op
class Pool2D(Op):
    """Works on the stored values of an NHWC input, and keeps its element type. Padding takes no part."""

    size: Pair
    stride: Pair = (1, 1)
    padding: Padding = NO_PADDING
    activation: Activation = Activation.NONE

    @property
    def window(self) -> Window:
        return Window(self.size, self.stride, padding=self.padding)

    def counts(self, height: int, width: int) -> np.ndarray:
        """How many cells of the image each output's window covers."""

        def along(axis: int, cells: int, outputs: int) -> np.ndarray:
            first = np.arange(outputs) * self.stride[axis] - self.padding[axis][0]
            return np.maximum(np.minimum(first + self.size[axis], cells) - np.maximum(first, 0), 0)

        rows, columns = self.window.output_size(height, width)
        return np.outer(along(0, height, rows), along(1, width, columns))

    def infer(self, x: TensorType) -> TensorType:
        batch, height, width, channels = expect_rank("input", x, 4)
        expect_dtype("input", x, (*BYTES, "int16", *FLOATS))
        expect_per_tensor("input", x)
        result = x.with_shape((batch, *self.window.output_size(height, width), channels))
        if not self.counts(height, width).all():
            raise InvalidModel(f"with padding {self.padding}, a window of {self.size} lies outside the input")
        return result


@define_op
class AveragePool2D(Pool2D):
    """y = sum / count over the window. For integers, ties go away from zero."""

    def reference(self, x: Tensor) -> np.ndarray:
        wide = x.data.astype(np.float64 if x.element.is_float else np.int64)
        total = sum(tap for _, tap in self.window.taps(wide, fill=0))
        counts = self.counts(x.shape[1], x.shape[2])[:, :, None]
        average = total / counts if x.element.is_float else divide_away(total, counts)
        return self.activation.clamp(average, x.element)


@define_op
class MaxPool2D(Pool2D):
    """y = the largest value in the window."""

    def reference(self, x: Tensor) -> np.ndarray:
        taps = self.window.taps(x.data, fill=Activation.NONE.bounds(x.element)[0])
        _, largest = next(taps)
        for _, tap in taps:
            largest = np.fmax(largest, tap)
        return self.activation.clamp(largest, x.element)
