from pathlib import Path

import numpy as np
import pytest
from matplotlib import get_data_path
from PIL import Image

from obj2seq.plugins.detection.box import Box
from obj2seq.tasks import Kind
from obj2seq.viz import fonts
from obj2seq.viz.canvas import Canvas
from obj2seq.viz.draw import Flag, draw, true_record
from obj2seq.viz.labels import Labeller
from obj2seq.viz.sampling import SampledPoints, draw_sampling
from obj2seq.viz.style import ALARM, class_colour, tint_colour
from tests.data.painted import painted_table, schema_for

KINDS = {"box": Box("box", Box.Options())}


class Marks(Kind):
    def draw(self, pen, written, class_name):
        pen.region(written["mask"])
        pen.dot(written["dot"], tint=3)


def found(name="cat", score=0.9, box=(20, 30, 80, 70), **fields):
    return {"class": name, "score": score, "box": list(box), **fields}


def drawn(objects=(), labels=None, size=(128, 96), kinds=KINDS, **options):
    record = {"width": size[0], "height": size[1], "labels": labels or {}, "objects": list(objects)}
    return np.array(draw(Image.new("RGB", size), record, kinds, **options))


def test_a_small_image_is_enlarged_and_its_box_is_in_place():
    pixels = drawn([found()])
    assert pixels.shape == (480, 640, 3)
    for y, x in [(250, 100), (250, 400), (150, 300), (350, 300)]:
        assert tuple(pixels[y, x]) == class_colour("cat")
    assert not pixels[200:345, 104:396].any() and not pixels[354:].any()


def test_a_large_image_keeps_its_size_and_is_not_drawn_on_itself():
    image = Image.new("RGB", (2400, 1600))
    result = draw(image, {"objects": [found(box=(200, 300, 800, 700))]}, KINDS)
    assert result.size == image.size and image.getbbox() is None
    assert 300 - result.getbbox()[1] > 40  # The label has grown with the image.


def test_a_colour_depends_only_on_the_name():
    alone, among = drawn([found()]), drawn([found("dog", 0.99, (100, 80, 120, 90)), found()])
    assert np.array_equal(alone[:360, :420], among[:360, :420])
    assert len({class_colour(name) for name in ("cat", "dog", "person", "car", "кошка")}) == 5


def test_thresholds_hide_objects_and_tags():
    assert not drawn([found(score=0.2)], {"cat": 0.4}, threshold=0.3).any()
    assert drawn([found(score=0.3)], threshold=0.3).any()
    assert drawn(labels={"cat": 0.6}).any()


def test_the_pen_shades_dots_and_captions():
    mask = np.zeros((96, 128), bool)
    mask[50:60, 30:50] = True
    kinds = KINDS | {"marks": Marks("marks", None), "age": Kind("age", None)}
    plain, marked = (
        drawn([found()], kinds=kinds),
        drawn([found(marks={"mask": mask, "dot": (60, 60)})], kinds=kinds),
    )
    rows, columns = np.nonzero((marked != plain)[:, :280].any(-1))
    assert (
        np.abs(
            np.subtract([rows.min(), rows.max(), columns.min(), columns.max()], [250, 299, 150, 249])
        ).max()
        <= 3
    )
    assert tuple(marked[300, 300]) == tint_colour(3)
    assert drawn([found(age=7)], kinds=kinds).any(-1).sum() > plain.any(-1).sum() + 500


@pytest.mark.parametrize("long_side", [50, 128, 640])
@pytest.mark.parametrize("corner", [(30, 50), (0, 0), (108, 86)])
def test_a_patch_is_shaded_as_the_whole_mask_is(long_side, corner):
    (x, y), mask = corner, np.zeros((96, 128), bool)
    mask[y : y + 10, x : x + 20] = True
    whole, patch = (Canvas(Image.new("RGB", (128, 96)), (128, 96), long_side) for _ in range(2))
    whole.shade(mask, (255, 0, 0))
    patch.shade(np.ones((10, 20), bool), (255, 0, 0), corner)
    assert whole.image.tobytes() == patch.image.tobytes()
    assert np.asarray(patch.image).sum() / 114 == pytest.approx(200 * patch.zoom.prod(), rel=0.1)
    patch.shade(np.ones((10, 20), bool), (255, 0, 0), (500, -40))
    assert whole.image.tobytes() == patch.image.tobytes()


def ink(name):
    image = Image.new("RGB", (100, 40))
    Labeller(image, 13).in_corner(name, (0, 0, 0))
    return image.tobytes()


def test_letters_beyond_latin_are_drawn_as_themselves():
    assert len({ink(name) for name in ("ж", "я", "λ", "é", "ש", "\U0010ffff")}) == 6


@pytest.fixture
def system_fonts(monkeypatch):
    """Sets the font files that the machine seems to have."""

    def forget():
        for cached in (fonts._system_files, fonts._file_for, fonts.split_by_font):
            cached.cache_clear()

    def install(*files):
        monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", lambda: list(map(str, files)))
        monkeypatch.setattr(fonts, "_noted_scripts", set())
        forget()

    yield install
    forget()


def test_letters_that_the_usual_font_lacks_come_from_one_that_has_them(system_fonts, tmp_path, capsys):
    stix = Path(get_data_path()) / "fonts/ttf/STIXGeneral.ttf"
    first, second = "\U0001d49c", "\U0001d49e"  # Script capitals, which only STIX has.
    system_fonts()
    assert ink(f"a {first}") == ink(f"a {second}")
    assert capsys.readouterr().err.count("No font on this machine") == 1
    (tmp_path / "A-Regular.ttf").write_text("damaged")
    system_fonts(tmp_path / "A-Regular.ttf", stix)
    assert ink(f"a {first}") != ink(f"a {second}")
    parts = fonts.split_by_font(f"a {first}\ufe0f {second} 0.9")
    assert [(part, file == str(stix)) for part, file in parts] == [
        ("a ", False),
        (f"{first}\ufe0f {second} ", True),
        ("0.9", False),
    ]
    assert drawn([found("\x1b\udcff")]).any() and not capsys.readouterr().err


def test_a_flag_frames_only_its_own_box():
    objects = [found(box=(10, 20, 50, 70)), found(box=(80, 20, 120, 70))]
    flags = [Flag(objects[0]["box"], "missed"), Flag((float("nan"), 0, 1e12, 1), "false")]
    is_alarm = (drawn(objects, flags=flags) == ALARM).all(-1)
    assert 0.3 < is_alarm[110:340, 46].mean() < 0.9 and not is_alarm[:, 300:].any()


def test_labels_never_overlap_or_leave_the_image():
    labeller, random = Labeller(Image.new("RGB", (320, 240)), 13), np.random.default_rng(0)
    for number in range(14):
        labeller.in_corner(f"tag {number}", (0, 0, 0))
    for number, (x, y) in enumerate(random.uniform(-20, 330, (150, 2))):
        labeller.at_box(["long\nname " * (1 + number % 9)], (255, 0, 0), (x, y, x + 40, y + 30))
    covered = np.zeros((240, 320), int)
    for x0, y0, x1, y1 in labeller.taken:
        covered[y0:y1, x0:x1] += 1
    assert len(labeller.taken) > 20 and covered.max() == 1
    assert labeller.taken.min() >= 0 and (labeller.taken[:, 2:] <= (320, 240)).all()


def test_a_label_moves_aside_for_a_small_object():
    box, small = (100, 100, 140, 130), (102, 86, 112, 96)
    labeller = Labeller(Image.new("RGB", (320, 240)), 13, [box, small])
    assert labeller.at_box(["a long name"], (255, 0, 0), box)
    assert labeller.taken[0, 1] == 130


@pytest.mark.parametrize("size", [(1, 1), (3000, 2), (2, 3000)])
def test_extreme_images_and_positions_are_drawn(size):
    objects = [found(box=(0, 0, *size)), found(box=(float("nan"), 0, 1, 1)), found(box=(-1e12, 0, 1e12, 1))]
    assert drawn(objects, {"cat": 1.0}, size).any()


def test_truth_has_no_scores(registry):
    table = painted_table(None, [{"objects": [("red", (1, 2, 30, 40))], "tags": ["blue"]}])
    record = true_record(schema_for(registry, [table]), table, 0)
    assert record["labels"] == {"blue": None, "red": None}
    assert record["objects"] == [{"class": "red", "class_id": 1, "box": [1, 2, 30, 40]}]
    assert draw(Image.new("RGB", (64, 48)), record, KINDS, threshold=2).getpixel((300, 300)) == class_colour(
        "red"
    )


def test_sampling_gets_a_panel_a_step_and_a_colour_a_token():
    looks = SampledPoints("points", [[[20, 50]], [[80, 60]]], [[1.0], [0.3]])
    sheet = draw_sampling(Image.new("RGB", (100, 100)), [looks, looks], (10, 10, 90, 90))
    assert sheet.size == (844, 420)
    assert sheet.getpixel((84, 210)) == sheet.getpixel((424 + 84, 210)) == tint_colour(0)
    assert sheet.getpixel((336, 252)) == tint_colour(1)
