import numpy as np
import pytest
import torch
from PIL import Image

from obj2seq.inference.files import find_files
from obj2seq.inference.sources import sources
from obj2seq.tasks.errors import UserError

RGB = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
CHANNELS_FIRST = torch.from_numpy(RGB).permute(2, 0, 1)


def pixels_of(source):
    return [np.asarray(picture.open()) for picture in sources(source)]


@pytest.mark.parametrize(
    "source",
    [
        RGB,
        RGB / 255,
        RGB.astype(np.uint16) * 257,
        np.dstack([RGB, np.full((6, 8), 255, np.uint8)]),
        RGB.transpose(2, 0, 1),
        CHANNELS_FIRST,
        (CHANNELS_FIRST / 255).requires_grad_(),
        torch.from_numpy(RGB),
        CHANNELS_FIRST[None],
        Image.fromarray(RGB),
        [[Image.fromarray(RGB)]],
    ],
)
def test_every_form_gives_the_same_picture(source):
    (pixels,) = pixels_of(source)
    assert np.array_equal(pixels, RGB)


def test_grey_arrays():
    grey = RGB[..., 0]
    for source in (grey, grey[..., None], torch.from_numpy(grey)[None], grey.astype(np.uint16) * 257):
        assert np.array_equal(pixels_of(source)[0], np.dstack([grey] * 3))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (RGB.astype(float), "floats from 0 to 1"),
        (RGB / 255 - 0.5, "without normalising"),
        (np.full((4, 4, 3), np.nan), "no image"),
        (np.zeros((5, 6, 7), np.uint8), "shape"),
        (np.zeros((0, 6, 3), np.uint8), "shape"),
        (None, "NoneType"),
        (b"bytes", "not an image"),
        ("", "no such file"),
        ("https://example.invalid/a.jpg", "not fetched"),
    ],
)
def test_what_is_no_image_is_refused(source, message):
    with pytest.raises(UserError, match=message):
        pixels_of(source)


def test_a_pil_image_is_turned_as_its_file_is(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(RGB).save(tmp_path / "a.jpg", exif=exif)
    with Image.open(tmp_path / "a.jpg") as opened:
        from_memory, from_file = pixels_of([opened, tmp_path / "a.jpg"])
    assert from_memory.shape == (8, 6, 3)
    assert np.array_equal(from_memory, from_file)


def test_a_reused_buffer_is_copied():
    def camera():
        buffer = np.zeros((5, 5), np.uint8)
        for level in (10, 20):
            buffer[:] = level
            yield buffer

    assert [picture.open().getpixel((0, 0))[0] for picture in list(sources(camera()))] == [10, 20]


def test_folders_and_globs(tmp_path):
    for name in ("b.JPG", "a [1].png", "deep/c.jpg", "._b.JPG", ".hidden/d.jpg", "drawn/e.jpg", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    found = find_files(tmp_path, skip=tmp_path / "drawn")
    assert [name.as_posix() for name in found.values()] == ["a [1].png", "b.JPG", "deep/c.jpg"]
    assert [path.name for path in find_files(f"{tmp_path}/**/*.jpg")] == ["c.jpg", "e.jpg"]
    assert list(find_files(tmp_path / "a [1].png")) == [tmp_path / "a [1].png"]
    with pytest.raises(UserError, match="no images or videos"):
        find_files(f"{tmp_path}/*.txt")


def test_frames_come_in_the_order_of_their_numbers(tmp_path):
    names = ["frame2.jpg", "frame9.jpg", "frame10.jpg"]
    for name in names:
        (tmp_path / name).touch()
    for source in (tmp_path, tmp_path / "*.jpg"):
        assert [path.name for path in find_files(source)] == names
