"""From a photo to a model's input."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from zeropoint.arithmetic import Element
from zeropoint.arithmetic.fixed_point import round_away
from zeropoint.errors import InvalidInput
from zeropoint.ir import Shape
from zeropoint.tools.files import File, reading_data

Signature = Sequence[int | None]
"""A shape, with None where any size will do."""

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_LAYOUTS = ("nhwc", "nchw", "hwc", "nhw", "chw", "hw")  # The first that fits an input's shape is taken.


@dataclass(frozen=True)
class Normalization:
    """real = (pixel - mean) / std, for pixels from 0 to 255. Each is one value, one per channel, or None to assume."""

    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None


def read_photo(
    path: File, element: Element, signature: Signature, normalization: Normalization
) -> tuple[np.ndarray, list[str]]:
    """The photo as an input of this type and shape, and notes on what was assumed."""
    # Pillow warns of odd metadata, and of large photos that it still reads. `catch_warnings` is not safe in threads.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    with reading_data(path, "the photo") as file:
        Image.init()
        try:
            # Pillow hands EPS, which is a program, to Ghostscript.
            photo = Image.open(file, formats=[name for name in Image.ID if name != "EPS"])
        except UnidentifiedImageError:
            raise InvalidInput(
                "this is not a photo in a known format", "an input is a photo, or is named .npy, .npz or .bin"
            ) from None
        layout, sizes = _layout(element, signature)
        notes = [f"took the first of {frames} frames"] if (frames := getattr(photo, "n_frames", 1)) > 1 else []
        ImageOps.exif_transpose(photo, in_place=True)
        image = _converted(photo, _MODES[sizes.get("c") or 1], notes)
        size = sizes["w"] or image.width, sizes["h"] or image.height
        if size != image.size:
            notes.append(f"resized from {image.width}x{image.height} to {size[0]}x{size[1]} (bilinear, no crop)")
            image = image.resize(size, Image.Resampling.BILINEAR)
    stored = _normalized(np.atleast_3d(np.asarray(image)), element, normalization, notes)
    shape: Shape = tuple({"n": 1, **dict(zip("hwc", stored.shape, strict=True))}[axis] for axis in layout)
    return np.ascontiguousarray(stored.transpose(2, 0, 1) if "chw" in layout else stored).reshape(shape), notes


def _layout(element: Element, signature: Signature) -> tuple[str, dict[str, int | None]]:
    per_channel = element.quantization is not None and element.quantization.axis is not None
    for layout in _LAYOUTS:
        if len(layout) == len(signature) and element.dtype.kind != "b" and not per_channel:
            sizes = dict(zip(layout, signature, strict=True))
            if sizes.get("n") in (None, 1) and sizes.get("c", 1) in _MODES and not {sizes["h"], sizes["w"]} & {0, 1}:
                return layout, sizes
    shape = ", ".join("any" if size is None else str(size) for size in signature)
    raise InvalidInput(
        f"a photo does not fit the model's input, which is {element.dtype}[{shape}]", "give a .npy, .npz or .bin file"
    )


def _converted(image: Image.Image, mode: str, notes: list[str]) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these to 255, not scale them.
        image = _narrowed(image)
        notes.append("scaled 16-bit pixels to 8 bits")
    if image.mode == "CMYK":
        notes.append("converted from CMYK, without a colour profile")
    if image.has_transparency_data and mode != "RGBA":
        image = image.convert("RGBA")
        if image.getchannel("A").getextrema()[0] != 255:
            notes.append("put white behind the transparent pixels")
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    if mode == "L" and image.mode not in ("1", "L"):
        notes.append("converted to grey")
        image = image.convert("RGB")  # Not every colour space converts to grey directly.
    return image.convert(mode)


def _narrowed(image: Image.Image) -> Image.Image:
    if not image.mode.startswith("I;16") and (image.mode, image.format) not in (("I", "PNG"), ("I", "PPM")):
        raise InvalidInput("its pixels are floats, signed or 32-bit, and so have no set range", "save it as .npy")
    wide = np.asarray(image)
    narrow = Image.fromarray(np.rint(wide / 257).astype(np.uint8))
    if "transparency" in image.info:
        narrow.putalpha(Image.fromarray(wide != image.info["transparency"]))
    return narrow


def _assumed(element: Element) -> tuple[float, float, str]:
    """The mean and std that the input's type suggests, and why."""
    if element.dtype.itemsize == 1:
        # Quantization is calibrated so that the range of the preprocessed pixels just fills the type.
        std = 1 / element.scale if element.is_quantized else 1
        return element.zero_point - element.limits[0], std, f"so that pixels fill the range of {element.dtype}"
    if element.is_float:
        return 0, 255, "a guess, since a float input has no range"
    top = (element.limits[1] - element.zero_point) * (element.scale if element.is_quantized else 1)
    return 0, 1 if top >= 128 else 255, f"a guess, since the input reaches {top:.3g}"


def _normalized(pixels: np.ndarray, element: Element, given: Normalization, notes: list[str]) -> np.ndarray:
    assumed_mean, assumed_std, reason = _assumed(element)
    mean, std = np.array(given.mean or [assumed_mean], float), np.array(given.std or [assumed_std], float)
    for name, values in (("mean", mean), ("std", std)):
        if values.size not in (1, pixels.shape[2]):
            raise InvalidInput(f"the {name} has {values.size} values, but the input has {pixels.shape[2]} channel(s)")
        if not np.isfinite(values).all() or (name == "std" and (values <= 0).any()):
            raise InvalidInput(f"the {name} must be {'positive and ' * (name == 'std')}finite, not {_listed(values)}")
    formula = f"(pixel - {_listed(mean)}) / {_listed(std)}"
    notes.append(f"used {formula}" if given.mean or given.std else f"assumed {formula}, {reason}")

    def looked_up(table: np.ndarray) -> np.ndarray:
        """A table has a row for each of the 256 pixels, and one column, or one for each channel."""
        return table.take(pixels if table.shape[1] == 1 else pixels * np.intp(table.shape[1]) + range(table.shape[1]))

    with np.errstate(over="ignore"):
        real = (np.arange(256)[:, None] - mean) / std
        if element.is_float:
            return looked_up(real.astype(element.dtype))
        stored = element.quantize(real) if element.is_quantized else element.saturate(round_away(real))
        ideal = real / element.scale + element.zero_point if element.is_quantized else real
    clips = np.abs(stored - ideal) > 1.5  # One step over is usual: 1.0 is 128 steps of 1/128.
    if clips.any() and (clipped := looked_up(clips).mean()):
        notes.append(f"clipped {clipped:.1%} of the values to {element.dtype}; mean and std are for pixels up to 255")
    return looked_up(stored)


def _listed(values: np.ndarray) -> str:
    text = ", ".join(f"{value:.6g}" for value in values)
    return text if values.size == 1 else f"[{text}]"
