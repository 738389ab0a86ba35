import json
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from obj2seq.data.dataset import open_dataset
from obj2seq.data.scenes import folder, scenes_folder, write_scenes
from obj2seq.data.scenes.figure import KEYPOINTS
from obj2seq.data.scenes.scene import LEAST_VISIBLE, STUFF, THINGS, draw_scene


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("scenes"), train=60, val=4, panoptic=6)


def files(root):
    return {path.relative_to(root): path.read_bytes() for path in root.rglob("*.*")}


def test_a_seed_decides_every_byte_and_no_image_repeats(tmp_path):
    first, again, other = (
        files(write_scenes(tmp_path / n, 3, 3, seed=int(s))) for n, s in ("a0", "b0", "c1")
    )
    assert first == again
    images = [content for path, content in [*first.items(), *other.items()] if path.suffix == ".jpg"]
    assert len(set(images)) == 12


def test_objects_overlap_but_stay_in_view():
    scenes = [draw_scene(str(seed)) for seed in range(120)]
    visible = [
        (scene.segments == segment).sum() / placed.mask.sum()
        for scene in scenes
        for segment, placed in enumerate(scene.objects, len(STUFF))
    ]
    assert {len(scene.objects) for scene in scenes} == {1, 2, 3, 4, 5, 6}
    assert {placed.sprite.name for scene in scenes for placed in scene.objects} == set(THINGS)
    assert min(visible) >= LEAST_VISIBLE
    assert np.mean(np.array(visible) < 1) > 0.3


def test_labels_fit_the_drawn_pixels():
    for seed in range(60):
        for placed in draw_scene(str(seed)).objects:
            sprite = placed.sprite
            alpha = sprite.patch.getchannel("A")
            assert np.abs(np.subtract(alpha.getbbox(), sprite.box.ravel())).max() <= 1.2
            if sprite.keypoints is None:
                assert np.sum(alpha) / 255 == pytest.approx(sprite.area, rel=0.08)
                continue
            columns, rows = sprite.keypoints.astype(int).T
            assert placed.mask[rows, columns].all()
            at = dict(zip(KEYPOINTS, sprite.keypoints, strict=True))
            assert all(at[f"left_{part}"][0] > at[f"right_{part}"][0] for part in ("eye", "shoulder", "hip"))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_pycocotools_reads_masks_that_fill_their_boxes(written):
    coco = COCO(written / "annotations" / "instances_train.json")
    for annotation in coco.anns.values():
        x, y, width, height = annotation["bbox"]
        bounds = Image.fromarray(coco.annToMask(annotation)).getbbox()
        assert np.abs(np.subtract(bounds, (x, y, x + width, y + height))).max() < 2.5
        elongated = coco.cats[annotation["category_id"]]["name"] in ("bar", "arrow")
        assert len(annotation.get("oriented_box", [])) == 8 * elongated


def test_panoptic_files_describe_every_pixel(written):
    content = json.loads((written / "annotations" / "panoptic_train.json").read_text())
    assert [entry["name"] for entry in content["categories"] if not entry["isthing"]] == list(STUFF)
    assert len(content["images"]) == len(content["annotations"]) == 6
    for entry in content["annotations"]:
        ids = np.array(Image.open(written / "annotations" / "panoptic_train" / entry["file_name"]))
        areas = Counter((ids @ [1, 256, 256**2]).ravel().tolist())
        assert areas == {segment["id"]: segment["area"] for segment in entry["segments_info"]}


def test_the_folder_reads_as_any_other_without_problems(written, registry):
    dataset = open_dataset(written, registry)
    assert not dataset.problems
    assert {name: len(table) for name, table in dataset.splits.items()} == {"train": 60, "val": 4}
    assert {"keypoints", "segmentation", "oriented_box", "fill", "shade"} <= dataset.splits[
        "train"
    ].columns.keys()


def test_a_users_folder_named_scenes_comes_before_the_drawn_ones(tmp_path, monkeypatch, registry):
    write_scenes(tmp_path / "scenes", train=3, val=1, panoptic=0)
    monkeypatch.chdir(tmp_path)
    assert len(open_dataset("scenes", registry).splits["train"]) == 3


def test_the_cached_folder_is_made_once_and_never_left_half_written(tmp_path, monkeypatch):
    def interrupted(path):
        write_scenes(path, 1, 0)
        raise KeyboardInterrupt

    monkeypatch.setenv("OBJ2SEQ_CACHE", str(tmp_path))
    monkeypatch.setattr(folder, "write_scenes", interrupted)
    with pytest.raises(KeyboardInterrupt):
        scenes_folder()
    assert not any(path.is_dir() for path in tmp_path.iterdir())
    monkeypatch.setattr(folder, "write_scenes", lambda path: write_scenes(path, 2, 1))
    made = scenes_folder()
    monkeypatch.setattr(folder, "write_scenes", interrupted)
    assert scenes_folder() == made and len(list(made.glob("train/*.jpg"))) == 2
