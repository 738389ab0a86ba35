import numpy as np
import pytest
from PIL import Image, ImageOps

from obj2seq.data import images
from obj2seq.data.images import read_header, read_image, to_rgb
from obj2seq.tasks.errors import UserError

PIXELS = np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8)


def save(path, pixels=PIXELS, orientation=None):
    exif = Image.Exif()
    if orientation:
        exif[0x0112] = orientation
    Image.fromarray(pixels).save(path, exif=exif)
    return path


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_one_rule_turns_files_headers_and_opened_images_upright(tmp_path, suffix, orientation):
    path = save(tmp_path / f"a{suffix}", orientation=orientation)
    picture = read_image(path)
    with Image.open(path) as first, Image.open(path) as second:
        assert np.array_equal(picture, ImageOps.exif_transpose(first))
        assert np.array_equal(picture, to_rgb(to_rgb(second)))
    assert picture.size == read_header(path)[:2] == ((24, 40) if orientation > 4 else (40, 24))


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "CMYK"])
def test_every_mode_gives_the_same_picture(tmp_path, mode):
    grey = Image.fromarray(PIXELS[..., 0])
    grey.convert(mode).save(tmp_path / "a.tif")
    assert np.array_equal(read_image(tmp_path / "a.tif"), grey.convert("RGB"))


def test_transparent_pixels_are_white(tmp_path):
    Image.new("RGBA", (2, 2), (10, 20, 30, 0)).save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png").getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pgm"])
def test_sixteen_bits_are_scaled(tmp_path, suffix):
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save(tmp_path / f"a{suffix}")
    assert np.array_equal(np.asarray(read_image(tmp_path / f"a{suffix}"))[..., 1], PIXELS[..., 0])


@pytest.mark.parametrize("size", [(1, 1), (3000, 2)])
def test_extreme_shapes(tmp_path, size):
    Image.new("RGB", size).save(tmp_path / "a.jpg")
    assert read_image(tmp_path / "a.jpg").size == read_header(tmp_path / "a.jpg")[:2] == size


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".bmp", ".tif", ".gif"])
@pytest.mark.filterwarnings("ignore:Truncated File Read")
@pytest.mark.parametrize("kept", [0, 0.02, 0.7])
def test_a_truncated_file_is_named(tmp_path, suffix, kept):
    path = save(tmp_path / f"a{suffix}")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    for read in (read_header, read_image):
        with pytest.raises(UserError, match=path.name):
            read(path)


def test_data_after_a_jpeg_and_damaged_exif_are_no_fault(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg", exif=b"Exif\0\0nonsense")
    with (tmp_path / "a.jpg").open("ab") as file:
        file.write(b"a phone's video")
    assert read_header(tmp_path / "a.jpg") == (40, 24, False)


@pytest.mark.parametrize("suffix", [".jpg", ".webp"])
@pytest.mark.filterwarnings("ignore")
def test_an_orientation_without_a_value_is_upright(tmp_path, suffix):
    path = save(tmp_path / f"a{suffix}", orientation=6)
    entry = b"\x01\x12\0\x03\0\0\0"  # It then claims 255 values, which lie past the end of the EXIF.
    path.write_bytes(path.read_bytes().replace(entry + b"\x01", entry + b"\xff"))
    assert read_header(path) == (40, 24, False)
    assert read_image(path).size == (40, 24)


def test_too_many_pixels_are_refused_before_decoding(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 40000 40000 255\n")
    with pytest.raises(UserError, match=f"limit of {images.MAX_IMAGE_PIXELS:,} pixels"):
        read_image(tmp_path / "a.pgm")


@pytest.mark.parametrize(
    ("orientation", "at_least", "size"),
    [(1, (10, 6), (10, 6)), (1, (11, 6), (20, 12)), (1, (21, 1), (40, 24)), (6, (6, 10), (6, 10))],
)
def test_a_jpeg_shrinks_only_by_a_whole_factor(tmp_path, orientation, at_least, size):
    assert read_image(save(tmp_path / "a.jpg", orientation=orientation), at_least).size == size


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".bmp", ".tif", ".gif"])
@pytest.mark.filterwarnings("ignore")
def test_damage_anywhere_that_stops_decoding_is_found_by_reading_the_whole(tmp_path, suffix):
    path, random = save(tmp_path / f"a{suffix}", orientation=6), np.random.default_rng(0)
    sound, refused = path.read_bytes(), 0
    for at in [*range(0, 200, 2), *random.integers(0, len(sound) - 4, 60).tolist()]:
        path.write_bytes(sound[:at] + bytes([255, random.integers(192, 256)]) + sound[at + 2 :])
        try:
            header = read_header(path, whole=True)
        except UserError:
            refused += 1
        else:
            assert read_image(path).size == header[:2]
    assert refused
