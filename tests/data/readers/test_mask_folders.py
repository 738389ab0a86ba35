import numpy as np
import pytest
from PIL import Image

from obj2seq.data.dataset import open_dataset
from obj2seq.data.splits import training_splits
from obj2seq.tasks.errors import UserError
from tests.data.readers.tool_files import save_mask
from tests.data.written import images, listing, write

BOXES = [(2, 2, 12, 12), (30, 4, 40, 20)]
RED, GREEN = (128, 0, 0), (0, 128, 0)


def painted(*values):
    mask = np.zeros((32, 64, *np.shape(values[0])))
    for value, (x0, y0, x1, y1) in zip(values, BOXES, strict=False):
        mask[y0:y1, x0:x1] = value
    return mask


def found(folder, registry):
    dataset = open_dataset(folder, registry)
    assert [str(problem) for problem in dataset.problems if problem.fatal] == []
    (objects,) = listing(dataset.splits["train"]).values()
    objects.sort(key=lambda one: one[1:])
    assert [one[1:] for one in objects] == BOXES
    return [one[0] for one in objects]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/a.jpg", "masks/a_mask.png"),
        ("train/image/a.jpg", "train/mask/a.png"),
        ("images/train/a.jpg", "annotations/train/a.png"),
        ("train_images/a.jpg", "train_masks/a.png"),
        ("rgb/a.jpg", "gt/a.png"),
    ],
)
def test_each_region_of_a_mask_in_black_and_white_is_an_object(tmp_path, registry, image, mask):
    images(tmp_path, [image])
    save_mask(tmp_path / mask, painted(255, 255))
    assert found(tmp_path, registry) == ["object", "object"]


@pytest.mark.parametrize(
    ("mask", "values", "legend", "text", "classes"),
    [
        ("masks/a.png", (1, 2), "classes.txt", "background\ncat\ndog", ["cat", "dog"]),
        ("masks/a.png", (255, 255), "classes.txt", "background\ncat", ["cat", "cat"]),
        ("masks/a.png", (255, 255), "classes.txt", "cat", ["cat", "cat"]),
        (
            "masks/a.png",
            (RED, GREEN),
            "labelmap.txt",
            "# label:rgb\ndog:0,128,0::\ncat:128,0,0::",
            ["cat", "dog"],
        ),
        (
            "masks/a.png",
            (RED, GREEN),
            "class_dict.csv",
            "name,r,g,b\ncat,128,0,0\ndog,0,128,0",
            ["cat", "dog"],
        ),
        (
            "a_mask.png",
            (1, 5),
            "_classes.csv",
            "Pixel Value, Class\n0, background\n1, 7\n5, dog",
            ["7", "dog"],
        ),
        ("instances/a.png", (3, 9), "classes.txt", "cat", ["cat", "cat"]),
        ("instances/a.png", (1, 2), "notes.md", "", ["object", "object"]),
    ],
)
def test_a_legend_or_the_folder_says_what_values_are(tmp_path, registry, mask, values, legend, text, classes):
    images(tmp_path, ["a.jpg"])
    save_mask(tmp_path / mask, painted(*values))
    write(tmp_path / legend, text)
    assert found(tmp_path, registry) == classes


def test_voc_s_palettes_and_borders(tmp_path, registry):
    images(tmp_path, ["JPEGImages/a.jpg"])
    for folder, values in {"SegmentationClass": (1, 1), "SegmentationObject": (1, 2)}.items():
        mask = painted(*values).astype(np.uint8)
        mask[12:14, 2:12] = 255
        picture = Image.fromarray(mask)
        picture.putpalette([0, 0, 0, *RED, *GREEN, *[0] * 756, 224, 224, 192])
        (tmp_path / folder).mkdir()
        picture.save(tmp_path / folder / "a.png")
    write(tmp_path / "labelmap.txt", "background:0,0,0::\ncat:128,0,0::")
    assert found(tmp_path, registry) == ["cat", "cat"]


def test_a_large_region_of_unknown_class_is_ignored(tmp_path, registry):
    images(tmp_path, ["images/a.jpg"])
    save_mask(tmp_path / "masks/a.png", painted(1, 255))
    write(tmp_path / "classes.txt", "background\ncat\ndog")
    assert open_dataset(tmp_path, registry).splits["train"].crowd.tolist() == [True, False]


@pytest.mark.parametrize(
    ("mask", "values", "classes", "words"),
    [
        ("masks/a.png", (1, 2), None, "could be classes, or the numbers of objects"),
        ("masks/a.png", (1, 2), "cat\ndog", "could be the value 0 or 1"),
        ("masks/a.png", (1, 7), "background\ncat", "does not name its value 7"),
        ("masks/a.png", (RED, GREEN), "background\ncat", "is in colours"),
        ("masks/a.jpg", (255, 255), None, "Save it as PNG"),
        ("instance/a.png", (255,), None, "could be a mask of classes"),
        ("instances/a.png", (1, 2), "cat\ndog", "objects of several classes"),
    ],
)
def test_values_that_could_mean_two_things_are_refused(tmp_path, registry, mask, values, classes, words):
    images(tmp_path, ["photos/a.jpg"])
    save_mask(tmp_path / mask, painted(*values))
    if classes:
        write(tmp_path / "classes.txt", classes)
    with pytest.raises(UserError, match=words):
        training_splits(open_dataset(tmp_path, registry))


def test_two_folders_of_images_are_a_tie(tmp_path, registry):
    images(tmp_path, ["rgb/a.png", "thermal/a.png"])
    save_mask(tmp_path / "masks/a.png", painted(255))
    with pytest.raises(UserError, match=r"rgb or those in .*thermal"):
        open_dataset(tmp_path, registry)
