import io
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from obj2seq.inference.drawings import Drawings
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


def test_bytes_and_file_objects_are_read_as_their_file_is(tmp_path):
    path = tmp_path / "a.png"
    Image.fromarray(RGB).save(path)
    upload = io.BytesIO(path.read_bytes())
    upload.read()
    with path.open("rb") as file:
        found = list(sources([path.read_bytes(), bytearray(path.read_bytes()), upload, file]))
    assert all(np.array_equal(source.open(), RGB) for source in found)
    assert [source.name for source in found] == ["", "", "", str(path)]
    with path.open() as text, pytest.raises(UserError, match="'rb'"):
        sources(text)


def test_deep_images_in_memory_take_the_models_range():
    kelvin = np.full((8, 8), 292, np.float32)
    kelvin[:4] = 298
    whole = kelvin.astype(np.uint16)
    for given in (kelvin, whole, whole.astype(np.int32), torch.from_numpy(kelvin), Image.fromarray(whole)):
        (source,) = sources(given)
        assert np.unique(source.decode((290, 300))).tolist() == [51, 204]
    (ordinary,) = sources(RGB / 255)
    assert np.array_equal(ordinary.decode((290, 300)), RGB)


def test_linked_folders_are_followed_once_and_broken_links_are_named(tmp_path):
    for name in ("photos/a.jpg", "elsewhere/b.jpg", "unrelated/c.jpg"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    for name, target in {"day2": "../elsewhere", "here": ".", "up": "..", "disk": "../unmounted"}.items():
        (tmp_path / "photos" / name).symlink_to(target)
    assert [name.as_posix() for name in find_files(tmp_path / "photos").values()] == [
        "a.jpg",
        "disk",
        "day2/b.jpg",
    ]
    _, broken, _ = sources(tmp_path / "photos")
    with pytest.raises(UserError, match=r"disk: a link to \.\./unmounted"):
        broken.open()


def test_unread_types_are_named_unless_a_readable_twin_is_there(tmp_path):
    for name in ("a.jpg", "a.CR2", "b.dcm"):
        (tmp_path / name).touch()
    for given in (tmp_path, tmp_path / "*"):
        assert [path.name for path in find_files(given)] == ["a.jpg", "b.dcm"]
    with pytest.raises(UserError, match=r"b\.dcm: not an image in a format"):
        pixels_of(tmp_path / "b.dcm")


def test_our_own_drawings_are_left_out(tmp_path, caplog):
    Drawings(tmp_path / "earlier", []).save(Image.fromarray(RGB), Path("a.jpg"))
    with pytest.raises(UserError, match="only drawings"):
        find_files(tmp_path)
    Image.fromarray(RGB).save(tmp_path / "a.jpg")
    for given in (tmp_path, tmp_path / "**/*.jpg"):
        assert list(find_files(given)) == [tmp_path / "a.jpg"]
    assert "left out 1" in caplog.text
