import numpy as np
import pytest
import torch
from PIL import Image

from obj2seq.data.augment import Augment
from obj2seq.data.augment.picture import Picture, unpack
from obj2seq.data.dataset import open_dataset
from obj2seq.data.samples import TrainingData
from obj2seq.data.scenes import write_scenes
from obj2seq.tasks import ALL_CHANGES
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.resize import Resize
from obj2seq.tasks.settings import validate
from tests.data.painted import painted_table, schema_for

RESIZE = Resize(size=48, max_size=96)
RED, GREEN, BLUE = range(3)
SMALL_PAPER = {"style": "paper", "sizes": (40, 48, 56), "crop_sizes": (40, 60), "crop": (24, 48)}
STYLES = {
    "alone": {"mosaic": 0, "colour": 0, "turn": True, "translate": 0.5},
    "mosaic": {"mosaic": 1, "colour": 0, "turn": True},
    "paper": SMALL_PAPER,
}
IMAGES = [
    {"objects": [("red", (4, 6, 24, 20)), ("green", (36, 26, 60, 44))]},
    {"objects": [("blue", (30, 4, 50, 40))]},
    {"size": (400, 800), "objects": [("red", (40, 400, 240, 760))], "name": "large.jpg"},
    {},
]


def data_of(registry, tables, tasks=(), resize=RESIZE, survives=ALL_CHANGES, **augment):
    schema = schema_for(registry, tables, *tasks)
    for field in schema.fields.values():
        field.kind.survives = frozenset(survives)
    return TrainingData(tables, [1] * len(tables), schema, resize, Augment(**augment), seed=0)


def painted(batch):
    """[B, 3, H, W]: where each class's colour shows."""
    pixels = batch.images.pixels.int()
    return 2 * pixels - pixels.sum(1, keepdim=True) > 128


@pytest.mark.parametrize("style", STYLES)
def test_boxes_and_flags_agree_with_the_pixels(tmp_path, registry, style):
    data = data_of(registry, [painted_table(tmp_path, IMAGES)], least_visible=0, **STYLES[style])
    batch = data.batch(range(120))
    targets, colours = batch.targets, painted(batch)
    assert len(targets.objects) > 60
    assert not colours.any((2, 3))[targets.absent].any()
    assert not (targets.present & targets.absent).any()
    assert targets.complete.all()
    covered = torch.zeros_like(colours)
    for image, position, box in zip(targets.image, targets.objects.classes, targets.objects.box, strict=True):
        x0, y0, x1, y1 = box.round().int().tolist()
        assert min(x0, y0) >= 0 and (box[2:] <= batch.images.sizes[image]).all()
        assert targets.present[image, position]
        assert colours[image, position, y0 + 1 : max(y1 - 1, 0), x0 + 1 : max(x1 - 1, 0)].all()
        covered[image, position, max(y0 - 1, 0) : y1 + 1, max(x0 - 1, 0) : x1 + 1] = True
    # Only slivers, less than two pixels thin, go without a box.
    stray = (colours & ~covered).float()
    assert torch.nn.functional.avg_pool2d(stray, 4, 1).max() < 0.8
    assert stray.sum() < 0.02 * colours.sum()


def test_a_sliver_is_no_object_and_its_class_is_not_absent(tmp_path, registry):
    table = painted_table(tmp_path, [{"objects": [("red", (0, 0, 20, 48))]}])
    data = data_of(registry, [table], mosaic=0, colour=0, scale=(1, 1), translate=0.4, least_visible=0.5)
    batch = data.batch(range(100))
    share = painted(batch)[:, RED].sum((1, 2)) / (20 * 48)
    has_object = torch.bincount(batch.targets.image, minlength=100) > 0
    slivers = (share > 0) & (share < 0.5)
    assert slivers.sum() > 10
    assert torch.equal(has_object, share >= 0.5)
    assert torch.equal(batch.targets.present[:, RED], has_object)
    assert torch.equal(batch.targets.absent[:, RED], share == 0)


def test_a_tiny_object_that_no_crop_touches_is_kept(tmp_path, registry):
    table = painted_table(tmp_path, [{"objects": [("red", (30, 20, 31, 21))]}])
    assert len(data_of(registry, [table], mosaic=0, scale=(0.5, 1)).batch(range(30)).targets.objects) == 30


@pytest.mark.parametrize("style", STYLES)
def test_a_crowd_is_a_label_but_no_object(tmp_path, registry, style):
    images = [{"crowds": [("red", (0, 0, 14, 14))], "objects": [("blue", (30, 20, 50, 40))]}]
    batch = data_of(registry, [painted_table(tmp_path, images)], **STYLES[style]).batch(range(80))
    targets, shown = batch.targets, painted(batch)[:, RED].any((1, 2))
    assert (targets.objects.classes == BLUE).all()
    assert targets.present[:, RED].any() and targets.absent[:, RED].any()
    assert not shown[targets.absent[:, RED]].any()
    assert (targets.complete[targets.present[:, RED], RED] == (style == "paper")).all()


@pytest.mark.parametrize("style", STYLES)
def test_an_image_with_only_tags_is_shown_whole(tmp_path, registry, style):
    table = painted_table(
        tmp_path, [{"size": size, "tags": ["red"], "listed": False} for size in [(64, 48), (30, 90)]]
    )
    targets = data_of(registry, [table], ["multilabel"], **STYLES[style]).batch(range(60)).targets
    assert targets.present.tolist() == [[True, False, False]] * 60
    assert targets.absent.tolist() == targets.complete.tolist() == [[False, True, True]] * 60


def test_a_tag_of_a_cropped_tile_becomes_unknown(tmp_path, registry):
    images = [{"objects": [("blue", (0, 0, 64, 48))]}, {"tags": ["red"], "listed": False}]
    batch = data_of(registry, [painted_table(tmp_path, images)], mosaic=1, scale=(1, 1)).batch(range(40))
    tiled = torch.tensor([" + " in name and "1.png" in name for name in batch.names])
    assert tiled.any()
    for flag in (batch.targets.present, batch.targets.absent, batch.targets.complete):
        assert not flag[tiled, RED].any()


def test_tags_follow_boxes_when_no_task_finds_objects(tmp_path, registry):
    batch = data_of(registry, [painted_table(tmp_path, IMAGES)], ["multilabel"], **STYLES["mosaic"]).batch(
        range(60)
    )
    shown = painted(batch).any((2, 3))
    assert len(batch.targets.objects) == 0 and batch.targets.present.sum() > 40
    assert shown[batch.targets.present].all() and not shown[batch.targets.absent].any()


def test_a_class_that_a_table_lacks_is_unknown_there(tmp_path, registry):
    whole = (0, 0, 64, 48)
    first = painted_table(tmp_path / "first", [{"objects": [("red", whole)]}] * 3, ["red", "green"])
    second = painted_table(tmp_path / "second", [{"objects": [("green", whole)]}] * 3, ["blue", "green"])
    batch = data_of(registry, [first, second], mosaic=1).batch(range(24))
    for row, name in enumerate(batch.names):
        (folder,) = {path.split("/")[-2] for path in name.split(" + ")}
        unknown, absent = (BLUE, GREEN) if folder == "first" else (RED, BLUE)
        assert batch.targets.absent[row].nonzero().tolist() == [[absent]]
        assert not batch.targets.present[row, unknown] and not batch.targets.complete[row, unknown]


@pytest.mark.parametrize("style", ["mosaic", "paper"])
def test_with_no_change_allowed_an_image_is_resized_as_at_inference(tmp_path, registry, style):
    table = painted_table(tmp_path, IMAGES[:1])
    data = data_of(registry, [table], resize=Resize(size=36), survives=(), style=style, turn=True)
    batch = data.batch(range(8))
    expected = np.array(Image.open(table.paths[0]).resize((48, 36), Image.Resampling.BILINEAR))
    assert (batch.images.pixels.permute(0, 2, 3, 1).int() - torch.from_numpy(expected)).abs().max() <= 1
    assert batch.targets.objects.box.tolist() == (table.box * 0.75).tolist() * 8


@pytest.mark.parametrize("change", sorted(ALL_CHANGES))
def test_a_change_is_made_only_if_every_field_survives_it(tmp_path, registry, change):
    table = painted_table(
        tmp_path, [{"size": (48, 48), "objects": [("red", (14, 18, 30, 24)), ("blue", (14, 26, 18, 30))]}]
    )

    def made(survives):
        data = data_of(registry, [table], survives=survives, mosaic=0, turn=True, scale=(0.7, 1.3))
        batch = data.batch(range(30))
        red, blue = batch.targets.objects.box.view(30, 2, 2, 2).unbind(1)
        sides, step = red[:, 1] - red[:, 0], (blue - red).mean(1)
        along = torch.where(sides[:, :1] > sides[:, 1:], step, step.flip(1) * torch.tensor([1, -1]))
        return {
            "move": ((red.mean(1) - 24).norm(dim=1) - 13**0.5).abs().max() > 0.01,
            "scale": (sides.prod(1) - 96).abs().max() > 0.01,
            "flip": (along.prod(1) > 0).any(),
            "turn": (sides[:, 0] < sides[:, 1]).any(),
            "colour": len(batch.images.pixels[:, 0].amax((1, 2)).unique()) > 3,
        }[change]

    assert made(ALL_CHANGES)
    assert not made(ALL_CHANGES - {change})


def test_the_canvas_is_fixed_and_the_end_of_a_run_is_gentler(tmp_path, registry):
    images = [{"objects": [("red", (24, 18, 40, 30))]}] * 2 + [{"size": (20, 90)}]
    data = data_of(registry, [painted_table(tmp_path, images)], mosaic=1)
    early, late = data.batch(range(30)), data.batch(range(30), late=True)
    for images in (early.images, late.images):
        assert images.pixels.shape == (30, 3, 48, 64) and not images.padded
        assert images.pixels.is_contiguous(memory_format=torch.channels_last)
    assert {name.count(" + ") for name in early.names} == {3}
    assert {name.count(" + ") for name in late.names} == {0}
    zoom = (late.targets.objects.box[:, 2] - late.targets.objects.box[:, 0]) / 16
    assert 0.78 < zoom.min() < zoom.max() < 1.22


@pytest.mark.parametrize("style", STYLES)
def test_extreme_shapes_give_finite_samples(tmp_path, registry, style):
    images = [
        {"size": size, "objects": [("red", (0, 0, *size))]}
        for size in [(3000, 2), (1, 1), (2, 900), (64, 48)]
    ]
    table = painted_table(tmp_path, images)
    for chosen in (table, table.take([0]), table.take([1])):
        batch = data_of(registry, [chosen], **STYLES[style]).batch(range(24))
        assert batch.images.sizes.min() >= 1 and batch.targets.objects.box.isfinite().all()


def test_paper_sizes_are_the_published_ones(tmp_path, registry):
    table = painted_table(tmp_path, [{"size": (64, 48), "objects": [("red", (0, 0, 64, 48))]}])
    data = data_of(registry, [table], resize=Resize(size=800), style="paper")
    sizes = [data.sample(index).pixels.shape[:2] for index in range(30)]
    assert {min(size) for size in sizes} <= set(range(480, 801, 32))
    uncropped = [(height, width) for height, width in sizes if width == height * 64 // 48]
    assert 8 <= len(uncropped) <= 22
    assert all(384 / 600 <= width / height <= 600 / 384 for height, width in sizes)


def test_paper_batches_are_padded_to_their_largest_or_to_a_fixed_canvas(tmp_path, registry):
    tables = [painted_table(tmp_path, IMAGES)]
    loose = data_of(registry, tables, **SMALL_PAPER).batch(range(8)).images
    fixed = data_of(registry, tables, pad_to=(100, 96), **SMALL_PAPER).batch(range(8)).images
    width, height = loose.sizes.amax(0).int().tolist()
    assert loose.padded and loose.pixels.shape[2:] == (height, width)
    assert fixed.padded and fixed.pixels.shape[2:] == (96, 100)
    assert torch.equal(fixed.pixels[..., :height, :width], loose.pixels)


def test_the_fast_resize_is_pillows_but_for_rounding():
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8))
    for size in [(23, 31), (90, 70), (1, 1), (60, 7)]:
        ours = np.array(unpack(Picture.of(noise, noise.size).resized(size).pixels), int)
        assert np.abs(ours - np.array(noise.resize(size, Image.Resampling.BILINEAR))).max() <= 1


@pytest.fixture(scope="module")
def scenes(tmp_path_factory, registry):
    return open_dataset(write_scenes(tmp_path_factory.mktemp("scenes"), 16, 0, 0), registry).splits["train"]


def test_left_stays_left_under_flips_and_turns(scenes, registry):
    data = data_of(registry, [scenes], ["detection", "pose"], Resize(size=128), turn=True)
    objects = data.batch(range(48)).targets.objects
    points = objects.keypoints[objects.known["keypoints"]]
    leftward, down = points[:, 5] - points[:, 6], points[:, 11] - points[:, 5]
    assert len(points) > 20
    assert (leftward[:, 0] * down[:, 1] > leftward[:, 1] * down[:, 0]).all()
    labelled = points[points[..., 2] > 0][:, :2]
    assert len(labelled) < points[..., 2].numel() and labelled.min() >= 0 and labelled.max() <= 128


def test_at_least_keeps_the_images_that_count_enough(scenes, registry):
    people = np.bincount(scenes.image_of_object, scenes.columns["keypoints"].filled, len(scenes))
    for least, expected in [({"keypoints.l1": 17}, people >= 1), ({"keypoints.l1": 18}, people >= 2)]:
        data = data_of(registry, [scenes], ["pose"], at_least=least, mosaic=0)
        assert set(data.batch(range(len(data))).names) == {scenes.paths[i] for i in np.flatnonzero(expected)}
    assert len(data_of(registry, [scenes], at_least={"box.l1": 3})) == (np.diff(scenes.starts) >= 3).sum()
    with pytest.raises(UserError, match=r"Did you mean 'keypoints\.l1'"):
        data_of(registry, [scenes], ["pose"], at_least={"keypoint.l1": 1})
    with pytest.raises(UserError, match="no images to train on: none meets"):
        data_of(registry, [scenes], at_least={"box.l1": 7})


def test_a_range_given_backwards_is_refused():
    with pytest.raises(UserError, match=r"scale: give the smaller number first: \[0.5, 2\]"):
        validate(Augment, {"scale": [2, 0.5]}, "run.yaml")
