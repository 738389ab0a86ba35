import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from obj2seq.evaluation.coco_results import write_coco_results
from obj2seq.evaluation.predictions import Predicted
from tests.plugins.conftest import Task, coco_table
from tests.plugins.test_coco_metrics import noisy_set


def written_ap(coco, predicted, field, kind, folder):
    write_coco_results(predicted, folder)
    (folder / "truth.json").write_text(json.dumps(coco | {"info": {}}))
    truth = COCO(folder / "truth.json")
    evaluator = COCOeval(truth, truth.loadRes(str(folder / f"{field}_results.json")), kind)
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return 100 * evaluator.stats[0]


@pytest.mark.parametrize(
    ("name", "field", "kind"), [("detection", "box", "bbox"), ("pose", *["keypoints"] * 2)]
)
def test_pycocotools_gives_the_files_our_own_score(registry, tmp_path, name, field, kind):
    coco, records = noisy_set(0)
    task = Task(registry, name, coco)
    for record in records:
        record["objects"] = [entry for entry in record["objects"] if entry["class"] in task.spec.classes]
    found = written_ap(coco, Predicted(task.schema, task.table, records), field, kind, tmp_path)
    assert found == pytest.approx(task.score(records)["AP"], abs=0.05)


def test_keypoints_are_written_in_the_order_of_the_scored_data(registry, tmp_path):
    coco, _ = noisy_set(0)
    task = Task(registry, "pose", coco)
    records = task.true_records()
    for category in coco["categories"]:
        category["keypoints"].reverse()
    for annotation in coco["annotations"]:
        annotation["keypoints"] = np.reshape(annotation["keypoints"], (17, 3))[::-1].ravel().tolist()
    predicted = Predicted(task.schema, coco_table(coco), records)
    assert written_ap(coco, predicted, "keypoints", "keypoints", tmp_path) == pytest.approx(100)


@pytest.mark.parametrize(("name", "field"), [("oriented", "oriented_box"), ("masks", "mask")])
def test_oriented_boxes_and_masks_are_valid_coco_segmentations(registry, tmp_path, name, field):
    diamond = {"bbox": [20, 10, 60, 60], "segmentation": [[60, 10, 80, 30, 40, 70, 20, 50]], "area": 1600}
    coco = {
        "images": [{"id": 5, "width": 100, "height": 80}],
        "categories": [{"id": 3, "name": "thing"}],
        "annotations": [{"id": 1, "image_id": 5, "category_id": 3, "iscrowd": 0, **diamond}],
    }
    task = Task(registry, name, coco)
    predicted = Predicted(task.schema, task.table, task.true_records())
    assert written_ap(coco, predicted, field, "segm", tmp_path) >= 89.9
