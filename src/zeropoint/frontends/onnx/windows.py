"""The attributes that place a sliding window, and the NHWC view on which the ops slide it."""

from collections.abc import Sequence

from zeropoint import ops
from zeropoint.arithmetic import Element
from zeropoint.errors import InvalidModel, UnsupportedModel
from zeropoint.frontends.onnx.context import Ints, expect_choice, expect_count
from zeropoint.frontends.onnx.operand import Operand, channels_last
from zeropoint.ops.terms import Term
from zeropoint.ops.window import NO_PADDING, Padding, Pair, Window

AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def as_image(x: Operand) -> Term:
    """The stored values as NHWC, or weights as OHWI. One spatial axis becomes an image of one row."""
    if x.rank not in (3, 4):
        raise UnsupportedModel(f"only 1 or 2 spatial axes are supported, but a shape is {list(x.shape)}")
    image = x.laid(channels_last(x.rank))
    if x.rank == 4:
        return image
    plain = image.reinterpret(Element(image.element.dtype))  # Reshape takes only one scale.
    return plain.reshape(image.shape[0], 1, *image.shape[1:]).reinterpret(image.element)


def from_image(image: Term, rank: int) -> Operand:
    """The inverse of `as_image`."""
    return Operand(image if rank == 4 else image.reshape(image.shape[0], *image.shape[2:]), channels_last(rank))


def pair(role: str, values: Sequence[int] | None, x: Operand, default: int = 1) -> Pair:
    """An attribute that has a value for each spatial axis of x."""
    if values is None:
        return default, default
    expect_count(role, values, x.rank - 2)
    return values[0] if x.rank == 4 else default, values[-1]


def padding_of(pads: Ints | None, x: Operand) -> Padding:
    if pads is None:
        return NO_PADDING
    expect_count("pads", pads, 2 * (x.rank - 2))
    return ((pads[0], pads[2]), (pads[1], pads[3])) if x.rank == 4 else ((0, 0), (pads[0], pads[1]))


def window_of(
    x: Operand,
    weights: Operand | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Window:
    """The window over `as_image(x)`. Its size is that of the weights, if there are any."""
    _, height, width, _ = as_image(x).shape
    expect_choice("auto_pad", auto_pad, AUTO_PADS)
    if weights and kernel_shape not in (None, weights.shape[2:]):
        raise InvalidModel(f"kernel_shape is {list(kernel_shape or ())}, but the weights are {list(weights.shape)}")
    size = pair("kernel_shape", weights.shape[2:] if weights else kernel_shape or (), x)
    stride, dilation, padding = pair("strides", strides, x), pair("dilations", dilations, x), padding_of(pads, x)
    if auto_pad != "NOTSET" and padding != NO_PADDING:
        raise InvalidModel(f"it has both pads and auto_pad = {auto_pad!r}")
    if auto_pad.startswith("SAME"):
        padding = (top, bottom), (left, right) = ops.same_padding((height, width), size, stride, dilation)
        padding = padding if auto_pad == "SAME_UPPER" else ((bottom, top), (right, left))
    return Window(size, stride, dilation, padding)
