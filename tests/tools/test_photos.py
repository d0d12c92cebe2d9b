import numpy as np
import pytest
from PIL import ExifTags, Image

from zeropoint import Element, InvalidInput, Quantization
from zeropoint.tools.data.photos import Normalization, read_photo

BYTE = Element("uint8")
COLOUR = Image.new("RGB", (5, 4), (204, 102, 51))  # Pillow's default palette has it.


@pytest.fixture
def read(tmp_path):
    def through_a_file(image, signature=(1, 2, 2, 3), element=BYTE, given=(), suffix="png", **options):
        image.save(tmp_path / f"photo.{suffix}", **options)
        return read_photo(tmp_path / f"photo.{suffix}", element, signature, Normalization(*given))

    return through_a_file


@pytest.mark.parametrize(
    ("image", "suffix", "pixel"),
    [
        (COLOUR.convert("P"), "png", [204, 102, 51]),
        (COLOUR.convert("RGBA"), "png", [204, 102, 51]),
        (COLOUR.convert("CMYK"), "tiff", [204, 102, 51]),
        (Image.new("CMYK", (5, 4), (255, 0, 0, 0)), "jpg", [0, 255, 255]),
        (Image.new("I;16B", (5, 4), 0x6464), "tiff", [100] * 3),
        (Image.new("L", (5, 4), 9), "bmp", [9] * 3),
        (Image.new("1", (5, 4), 1), "png", [255] * 3),
        (Image.new("LA", (5, 4), (0, 51)), "png", [204] * 3),
        (Image.new("RGBA", (5, 4)), "png", [255] * 3),
        (Image.new("I;16", (5, 4), 100 * 257), "png", [100] * 3),
        (Image.new("I;16", (5, 4), 100 * 257), "pgm", [100] * 3),
    ],
)
def test_every_kind_of_pixel(read, image, suffix, pixel):
    assert read(image, suffix=suffix)[0].tolist() == [[[pixel] * 2] * 2]


@pytest.mark.parametrize(("mode", "value"), [("P", 0), ("L", 9), ("I;16", 999)])
def test_a_transparent_colour_becomes_white(read, mode, value):
    assert read(Image.new(mode, (5, 4), value), transparency=value)[0].min() == 255


def test_each_channel_of_a_planar_float_input_has_its_own_mean_and_std(read):
    x, _ = read(COLOUR, (None, 3, None, None), Element("float32"), ([4, 2, 1], [100, 25, 10]))
    assert (x.dtype, x.shape) == ("float32", (1, 3, 4, 5))
    assert x.reshape(3, -1).tolist() == [[2] * 20, [4] * 20, [5] * 20]


def test_exif_rotation_is_applied(read):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # To be turned clockwise.
    x, _ = read(Image.fromarray(np.uint8([[1, 2, 3], [4, 5, 6]])), (1, None, None, 1), exif=exif)
    assert x[0, :, :, 0].tolist() == [[4, 1], [5, 2], [6, 3]]


@pytest.mark.parametrize(
    ("signature", "expected"),
    [
        ((1, 3, 2, 5), np.broadcast_to(np.reshape([204, 102, 51], (3, 1, 1)), (1, 3, 2, 5))),
        ((2, 5, 3), np.full((2, 5, 3), [204, 102, 51])),
        ((None, 2, 5, 1), np.full((1, 2, 5, 1), 127)),
        ((1, 2, 5), np.full((1, 2, 5), 127)),
    ],
)
def test_layouts(read, signature, expected):
    assert read(COLOUR, signature)[0].tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("element", "stored"),
    [
        (BYTE, lambda p: p),
        (Element("int8"), lambda p: p - 128),
        (Element("uint8", Quantization(1 / 127.5, 127)), lambda p: p),
        (Element("int8", Quantization(0.0186, -14)), lambda p: p - 128),
        (Element("int16", Quantization(1 / 255 / 128)), lambda p: p * 128),
        (Element("int32"), lambda p: p),
        (Element("float32"), lambda p: np.float32(p / 255)),
    ],
)
def test_the_assumed_preprocessing(read, element, stored):
    pixels = np.arange(256).reshape(16, 16)
    x, (note,) = read(Image.fromarray(np.uint8(pixels)), (16, 16), element)
    assert (x.dtype, x.tolist()) == (element.dtype, stored(pixels).tolist())
    assert note.startswith("assumed (pixel - ")


def test_clipping_is_reported(read):
    x, notes = read(COLOUR, element=Element("int8", Quantization(1 / 128)), given=([0.5], [0.5]))
    assert (x == 127).all()
    assert "clipped 100.0%" in notes[-1]


@pytest.mark.parametrize("signature", [(1, 640), (2, 8, 8, 3), (1, 8, 8, 7), (1, 1, 1, 100), ()])
def test_an_input_that_is_no_picture_is_refused(read, signature):
    with pytest.raises(InvalidInput, match="a photo does not fit"):
        read(COLOUR, signature)


def test_float_pixels_are_refused(read):
    with pytest.raises(InvalidInput, match="no set range"):
        read(Image.new("F", (2, 2), 0.5), suffix="tiff")
