"""Images that are not 8-bit RGB: their range, their bands and their pages."""

import sys

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from obj2seq.data import pixel_ranges
from obj2seq.data.images import ImageError, read_header, read_image
from obj2seq.data.range_search import find_range
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.resize import Resize
from obj2seq.tasks.settings import validate

RAMP = np.linspace(0, 255, 48).round().astype(np.uint8)[None].repeat(32, 0)
COLOUR = np.dstack([RAMP, RAMP[:, ::-1], RAMP // 2])


@pytest.fixture(autouse=True)
def warn_again():
    pixel_ranges._warn.cache_clear()


def write(path, values, **options):
    if path.suffix == ".png":
        path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(values)))
    elif path.suffix == ".ppm":
        path.write_bytes(b"P6 %d %d 65535\n" % values.shape[1::-1] + values.astype(">u2").tobytes())
    else:
        tifffile.imwrite(path, values, **{"photometric": "rgb" if values.ndim == 3 else None} | options)
    return path


def frame(ground, warm, dtype=np.uint16, noise=0):
    values = np.random.default_rng(0).normal(ground, noise, (64, 96))
    values[20:26, 30:36] += warm - ground
    return values.astype(dtype)


def seen(path, pixel_range=None):
    return np.asarray(read_image(path, pixel_range=pixel_range)).astype(int)


def contrast(path, pixel_range):
    pixels = seen(path, pixel_range)
    return np.median(pixels[20:26, 30:36]) - np.median(pixels[30:50, 40:80])


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize(
    ("name", "picture"),
    [("a.png", RAMP), ("a.tif", RAMP), ("a.png", COLOUR), ("a.tif", COLOUR), ("a.ppm", COLOUR)],
)
def test_any_depth_in_sixteen_bits_gives_the_eight_bit_picture(tmp_path, bits, name, picture):
    path = write(tmp_path / name, (picture / 255 * (2**bits - 1)).round().astype(np.uint16))
    assert find_range([path]) == (0, 2**bits - 1)
    assert read_header(path, whole=True) == (48, 32, False)
    for pixel_range in (None, (0, 2**bits - 1)):
        assert (seen(path, pixel_range) == np.atleast_3d(picture)).all()


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "lzw"},
        {"compression": "zstd", "tile": (16, 16)},
        {"byteorder": ">"},
        {"bigtiff": True},
        {"planarconfig": "separate"},
        {"photometric": "minisblack", "planarconfig": "contig"},
    ],
)
def test_every_layout_of_a_tiff_gives_the_same_picture(tmp_path, options):
    values = COLOUR.astype(np.uint16) * 257
    values = np.moveaxis(values, 2, 0) if options.get("planarconfig") == "separate" else values
    assert (seen(write(tmp_path / "a.tif", values, **options)) == COLOUR).all()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_tiff_is_turned_as_an_ordinary_one(tmp_path, orientation):
    tag = [(274, "H", 1, orientation, True)]
    deep = write(tmp_path / "deep.tif", COLOUR.astype(np.uint16) * 257, extratags=tag)
    with Image.open(write(tmp_path / "plain.tif", COLOUR, extratags=tag)) as plain:
        expected = ImageOps.exif_transpose(plain)
    assert np.array_equal(read_image(deep), expected)
    assert read_header(deep)[:2] == expected.size


@pytest.mark.parametrize(
    ("ground", "warm", "dtype"),
    [
        (29200, 29300, np.uint16),
        (-1000, -400, np.int16),
        (-100, -90, np.int8),
        (10**6, 10**6 + 50, np.uint32),
        (293, 310, np.float32),
        (0.02, 0.03, np.float16),
        (-25e-9, -1e-9, np.float64),
    ],
)
def test_a_measurement_shows_its_object(tmp_path, ground, warm, dtype):
    path = write(tmp_path / "a.tif", frame(ground, warm, dtype))
    assert contrast(path, find_range([path])) > 200
    assert contrast(path, None) > 200


@pytest.mark.parametrize(
    ("dtype", "gap", "tag"),
    [
        (np.uint16, 0, None),
        (np.uint16, 65535, None),
        (np.float32, np.nan, None),
        (np.float32, -np.inf, None),
        (np.float32, -3.4e38, None),
        (np.int16, -9999, None),
        (np.int16, 77, "77"),
    ],
)
def test_no_data_and_hot_pixels_do_not_widen_the_range(tmp_path, dtype, gap, tag):
    values = frame(29200, 29300, dtype, noise=2)
    values[:, :11], values[55, 50], values[:, 90], values[58, 60] = gap, 32000, 31000, 5
    path = write(tmp_path / "a.tif", values, extratags=[(42113, "s", 0, tag, True)] if tag else [])
    black, white = find_range([path])
    assert 29170 < black < 29200 < 29300 < white < 29330
    assert (seen(path, (black, white))[:, :11] == (255 if gap == 65535 else 0)).all()


def test_images_share_one_range_so_that_a_level_keeps_its_meaning(tmp_path):
    paths = [write(tmp_path / f"{warm}.png", frame(8000, warm, noise=2)) for warm in (8000, 8100, 8200)]
    empty, warm, hot = (contrast(path, find_range(paths)) for path in paths)
    assert abs(empty) < 3
    assert hot == pytest.approx(2 * warm, abs=4)


@pytest.mark.parametrize(
    "frames",
    [
        [frame(100, 900), frame(6400, 57600)],
        [frame(0.1, 0.9, np.float32), frame(6400, 57600)],
        [frame(level, level + 100) for level in (7000, 8000, 9000)],
    ],
)
def test_images_that_no_one_range_suits_are_scaled_one_by_one(tmp_path, frames):
    paths = [write(tmp_path / f"{number}.tif", values) for number, values in enumerate(frames)]
    assert find_range(paths) == "per-image"
    assert all(contrast(path, "per-image") > 190 for path in paths)


def test_eight_bit_images_have_no_range_and_ignore_one(tmp_path):
    paths = [write(tmp_path / name, COLOUR // 8) for name in ("a.png", "a.tif")]
    assert find_range([*paths, tmp_path / "missing.png"]) is find_range([]) is None
    assert all((seen(path, (0, 31)) == COLOUR // 8).all() for path in paths)


@pytest.mark.parametrize("pixel_range", [(0, 1023), (0, 65535), (40000, 40100)])
def test_an_image_that_the_stored_range_would_blank_is_scaled_and_noted(tmp_path, pixel_range, caplog):
    assert contrast(write(tmp_path / "a.png", frame(29200, 29300)), pixel_range) > 200
    assert "pixel range" in caplog.text


def test_the_rule_of_older_checkpoints_is_the_whole_type(tmp_path, caplog):
    values = COLOUR.astype(np.uint16) * 16
    with Image.open(write(tmp_path / "colour.png", values)) as by_pillow:
        assert np.array_equal(seen(tmp_path / "colour.png", "full"), by_pillow)
    assert not caplog.text
    assert np.unique(seen(write(tmp_path / "a.png", frame(29200, 29300)), "full")).tolist() == [114]
    assert "almost blank" in caplog.text


@pytest.mark.parametrize("value", [0, 1000, -5, 0.5, np.nan])
@pytest.mark.filterwarnings("error")
def test_a_blank_image_of_any_size_is_read(tmp_path, value):
    for shape in [(1, 1), (1, 9), (8, 8)]:
        path = write(tmp_path / "a.tif", np.full(shape, value, np.float32))
        assert len(np.unique(seen(path, find_range([path])))) == 1


@pytest.mark.parametrize("given", [[5, 5], [9, 1], [1], "auto", [0, float("inf")]])
def test_a_range_that_is_none_is_refused(given):
    with pytest.raises(UserError, match="black below white"):
        validate(Resize, {"pixel_range": given}, "input")


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
@pytest.mark.parametrize(
    ("name", "extra"),
    [("a.tif", ["unassalpha"]), ("a.tif", ["unspecified"]), ("a.tif", ["unspecified"] * 3), ("a.png", [1])],
)
def test_a_band_of_measurements_is_not_transparency(tmp_path, scale, name, extra):
    values = np.dstack([COLOUR, *[RAMP // 3 + 10] * len(extra)]) * scale
    assert (seen(write(tmp_path / name, values, extrasamples=extra)) == COLOUR).all()


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_true_transparency_is_white(tmp_path, scale, name):
    alpha = np.where(RAMP < 100, 0, 255).astype(np.uint8)
    pixels = seen(write(tmp_path / name, np.dstack([COLOUR, alpha]) * scale))
    assert (pixels == np.where(alpha[..., None], COLOUR, 255)).all()


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (np.stack([RAMP] * 5), {}, "5 pages"),
        (np.stack([RAMP] * 2), {"imagej": True, "truncate": True}, "2 pages"),
        (np.dstack([RAMP] * 8), {"planarconfig": "contig"}, "8 bands"),
        (np.dstack([RAMP] * 2), {"planarconfig": "contig"}, "2 bands"),
        (RAMP.astype(np.complex64), {}, "not real numbers"),
    ],
)
def test_what_is_not_one_picture_is_refused_in_its_header(tmp_path, values, options, message):
    path = write(tmp_path / "a.tif", values, photometric="minisblack", **options)
    for read in (read_header, read_image):
        with pytest.raises(ImageError, match=rf"a\.tif: .*{message}"):
            read(path)


def test_a_pyramid_is_one_picture(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(COLOUR)
        writer.write(COLOUR[::2, ::2], subfiletype=1)
        writer.write(COLOUR[::4, ::4])
    assert (seen(tmp_path / "a.tif") == COLOUR).all()


def test_an_animation_is_named(tmp_path, caplog):
    Image.fromarray(RAMP).save(tmp_path / "a.gif", append_images=[Image.fromarray(255 - RAMP)])
    assert (seen(tmp_path / "a.gif")[..., 0] == RAMP).all()
    assert "a.gif: only the first frame" in caplog.text


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.ppm"])
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_deep_file_is_named_or_read(tmp_path, name):
    path = write(tmp_path / name, COLOUR.astype(np.uint16) * 16)
    sound = path.read_bytes()
    for at in range(4, 200):
        path.write_bytes(sound[:at] + b"\xfe" + sound[at + 1 :])
        try:
            header = read_header(path, whole=True)
        except ImageError:
            continue
        assert read_image(path).size == header[:2]
    path.write_bytes(sound[: len(sound) // 2])
    with pytest.raises(ImageError, match=name):
        read_header(path)


def test_heic_is_read_upright_or_its_extra_is_named(tmp_path, monkeypatch):
    heif = pytest.importorskip("pillow_heif")
    image, exif = Image.fromarray(COLOUR), Image.Exif()
    exif[0x0112] = 6
    heif.register_heif_opener()
    image.save(tmp_path / "a.HEIC", quality=95, exif=exif.tobytes())
    assert read_header(tmp_path / "a.HEIC")[:2] == (32, 48)
    assert np.abs(seen(tmp_path / "a.HEIC") - np.rot90(COLOUR, -1)).mean() < 4
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ImageError, match=r"a\.HEIC: .*obj2seq\[heic\]"):
        read_header(tmp_path / "a.HEIC")
