"""Labels in a format that we do not read are named, and never taken for something else."""

import numpy as np
import pytest
from PIL import Image

from obj2seq.data.dataset import open_dataset
from obj2seq.data.splits import training_splits
from obj2seq.tasks.errors import UserError
from tests.data.written import OBJECTS, clean, images, listing, write, write_yolo

STUDIO = [{"id": 1, "annotations": [{"result": [{"from_name": "label", "value": {"x": 1}}]}]}]
LABELME_XML = (
    "<annotation><object><name>a</name><polygon><pt><x>2</x><y>7</y></pt></polygon></object></annotation>"
)
FILES = [
    ("Label Studio", "project-1.json", STUDIO),
    ("VGG", "via.json", {"a.jpg12": {"regions": [{"shape_attributes": {"name": "rect"}}]}}),
    ("Create ML", "_annotations.json", [{"image": "a.jpg", "annotations": [{"coordinates": {"x": 1}}]}]),
    ("Datumaro", "annotations/default.json", {"categories": {"label": {}}, "items": [{"annotations": []}]}),
    ("Supervisely", "ann/a.jpg.json", {"objects": [{"classTitle": "cat"}]}),
    ("Keras", "_annotations.txt", "a.jpg 8,6,32,22,0 1,2,3,4,1\n"),
    ("Cityscapes", "gtFine/a.json", {"imgHeight": 32, "objects": [{"label": "sky", "polygon": [[1, 2]]}]}),
    ("Cityscapes", "gtBbox/a.json", {"imgHeight": 32, "objects": [{"label": "rider", "bbox": [1, 2, 3, 4]}]}),
    ("BDD100K", "det_train.json", [{"name": "a.jpg", "labels": [{"category": "car", "box2d": {"x1": 1}}]}]),
    ("BDD100K", "lane_train.json", [{"name": "a.jpg", "labels": [{"poly2d": [{"vertices": []}]}]}]),
    ("SageMaker", "output.manifest", {"source-ref": "s3://b/a.jpg", "job": {"annotations": []}}),
    ("SageMaker", "output.manifest", {"job": {"annotations": []}, "source-ref": "s3://b/a.jpg"}),
    ("Labelbox", "export.ndjson", {"data_row": {"external_id": "a.jpg"}, "projects": {}}),
    ("Labelbox", "export.json", [{"ID": "c", "Labeled Data": "a.jpg", "Label": {"objects": []}}]),
    ("LabelMe", "day/a.xml", LABELME_XML),
    (
        "dlib",
        "training.xml",
        "<dataset><images><image file='a.jpg'><box top='1'/></image></images></dataset>",
    ),
    ("SLEAP", "labels.v001.slp", b"\x89HDF"),
    ("TFRecord", "train.tfrecord", b"\x10\0"),
    ("TFRecord", "train.record-00000-of-00010", b"\x10\0"),
    ("KITTI.* tracking", "label_02/0000.txt", "0 1 Car 0 0 1.8 3 1 9 8 1.6 1.8 3.6 -16.5 2.3 58.4 1.57\n"),
]
VISDRONE = "684,8,273,116,0,0,0,0\n406,119,265,70,1,4,0,0\n"


@pytest.mark.parametrize(("tool", "name", "content"), FILES, ids=[name for _, name, _ in FILES])
def test_a_format_is_named_though_its_folders_look_like_classes(tmp_path, registry, tool, name, content):
    images(tmp_path, ["day/a.jpg", "night/b.jpg"])
    file = write(tmp_path / name, content)
    for path in (tmp_path, file):
        with pytest.raises(UserError, match=f"{file.name}: this is .*{tool}.*does not read"):
            training_splits(open_dataset(path, registry))


@pytest.mark.parametrize(
    ("tool", "name", "content"),
    [
        ("labelme", "x/y/z/a.json", {"version": "5", "flags": {}, "shapes": [], "imagePath": "a.jpg"}),
        ("DOTA", "x/y/z/a.txt", "gsd:0.1\n1 2 9 2 9 8 1 8 small-vehicle 0\n"),
        ("KITTI", "x/y/z/a.txt", "Car 0.00 0 1.85 3.6 1.5 4.8 2.1 1.6 1.8 3.6 -16.5 2.3 58.4 1.57\n"),
        ("VisDrone", "annotations/a.txt", VISDRONE),
    ],
)
def test_labels_that_no_reader_finds_are_named(tmp_path, registry, tool, name, content):
    images(tmp_path, ["day/a.jpg", "night/b.jpg"])
    write(tmp_path / name, content)
    with pytest.raises(UserError, match=f"this is .*{tool}.*not in a layout"):
        open_dataset(tmp_path, registry)


@pytest.mark.parametrize("folder", ["labels", "labelTxt"])
def test_a_format_is_named_though_a_data_yaml_describes_it(tmp_path, registry, folder):
    images(tmp_path / "train/images", ["a.jpg"])
    write(tmp_path / "train" / folder / "a.txt", VISDRONE)
    write(tmp_path / "data.yaml", "train: train/images\nnames: [cat]")
    (found,) = open_dataset(tmp_path, registry).problems
    assert found.fatal and "VisDrone" in found.message


def test_a_tool_s_other_files_do_not_get_in_the_way(tmp_path, registry):
    write(write_yolo(tmp_path) / "notes.json", {"categories": [{"id": 0, "name": "cat"}], "info": {}})
    write(tmp_path / "annotations.json", STUDIO)
    write(tmp_path / "gallery.json", {"images": ["a1.jpg"]})
    assert listing(clean(tmp_path, registry)) == OBJECTS


def photo(seed, shape=(16, 24, 3)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, shape, np.uint8))


def mask(seed, mode="L"):
    image = Image.new(mode, (24, 16))
    image.paste(Image.new(mode, (8, 8), "white"), (seed, 2))
    return image


def depth(seed):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 9000, (16, 24), np.uint16))


def write_pairs(top, first, second, other):
    for number in range(3):
        for name, image in ((first, photo(number)), (second, other(number + 3))):
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            image.save(top / name.format(number))
    return top


@pytest.mark.parametrize(
    ("first", "second", "other"),
    [
        ("train/fotos/{}.jpg", "train/instanz/{}.png", mask),
        ("in/{}.jpg", "out/{}.png", lambda seed: mask(seed, "RGB")),
        ("left/{}.png", "z/{}.png", depth),
        ("cat/{}.png", "cat/outlines/{}.png", mask),
        ("rgb/{}.png", "depth/{}.png", photo),
    ],
    ids=range(5),
)
def test_masks_and_depth_maps_are_no_class(tmp_path, registry, first, second, other):
    with pytest.raises(UserError, match="holds a mask or a depth map for each image"):
        open_dataset(write_pairs(tmp_path, first, second, other), registry)


@pytest.mark.parametrize("other", [photo, lambda seed: photo(seed, (16, 24))], ids=["colour", "grey"])
def test_classes_may_number_their_images_alike_and_be_called_mask(tmp_path, registry, other):
    table = clean(write_pairs(tmp_path, "no_mask/{}.png", "mask/{}.png", other), registry)
    assert (len(table), [category.name for category in table.categories]) == (6, ["mask", "no_mask"])


@pytest.mark.parametrize(
    ("sheet", "words"),
    [
        ("a.jpg,8,6,32,22,cat\nb.jpg,,,,,", "holds boxes"),
        ("a.jpg;cat;0,1;0,2;0,5;0,5", "holds boxes"),
        ("TRAIN,gs://b/a.jpg,cat,0.1,0.1,,,0.3,0.3,,", "holds boxes"),
        ("a.jpg,12.5,30\nb.jpg,3,4", "holds boxes"),
        ("image,label,links,oben,rechts,unten\na.jpg,cat,8,6,32,22\na.jpg,dog,2,3,4,5", "holds boxes"),
        ('image,label\na.jpg,"[{""x"": 1, ""y"": 2}]"', "holds boxes"),
        ("ImageId,ClassId,EncodedPixels\na.jpg,1,29 12 61 12", "holds boxes"),
        ("a.jpg,0,1,0\nb.jpg,1,1,0", "no header"),
    ],
)
def test_a_csv_s_numbers_do_not_become_tags(tmp_path, registry, sheet, words):
    images(tmp_path, ["a.jpg", "b.jpg"])
    (found,) = open_dataset(write(tmp_path / "a.csv", sheet), registry).problems
    assert found.fatal and words in found.message


@pytest.mark.parametrize(
    ("sheet", "names"),
    [
        ("a.jpg,3\nb.jpg,7", ["3", "7"]),
        ("a.jpg,3,7,12,20\nb.jpg,7", ["3", "7", "12", "20"]),
        ("image,tags\na.jpg,3,7\nb.jpg,7,12", ["3", "7", "12"]),
        ("image,width,height,label\na.jpg,64,32,cat\nb.jpg,64,32,dog", ["cat", "dog"]),
        ("image,x,y\na.jpg,1,0\nb.jpg,0,1", ["x", "y"]),
    ],
)
def test_tags_may_still_be_numbers_or_letters(tmp_path, registry, sheet, names):
    images(tmp_path, ["a.jpg", "b.jpg"])
    assert [c.name for c in clean(write(tmp_path / "a.csv", sheet), registry).categories] == names


@pytest.mark.parametrize(("other", "count"), [(mask, 4), (photo, 7)])
def test_masks_among_a_class_s_images_are_left_out(tmp_path, registry, other, count):
    images(write_pairs(tmp_path, "benign/{}.jpg", "benign/{}_mask.png", other), ["normal/a.jpg"])
    dataset = open_dataset(tmp_path, registry)
    assert (len(dataset.splits["train"]), len(dataset.problems)) == (count, count == 4)


def test_masks_of_only_some_yolo_images_are_no_background(tmp_path, registry):
    write_pairs(write_yolo(tmp_path), "train/images/{}.jpg", "train/instances/{}.png", mask)
    write(tmp_path / "data.yaml", "train: train\nnames: [cat, dog]")
    assert len(open_dataset(tmp_path, registry).splits["train"]) == 6
