from copy import deepcopy

import numpy as np
import pytest

from obj2seq.plugins.pose.skeleton import COCO_SIGMAS
from obj2seq.tasks.errors import UserError

BOX_FIGURES = ["AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR", "ARs", "ARm", "ARl"]
POSE_FIGURES = {"AP": 0, "AP50": 1, "AP75": 2, "APm": 3, "APl": 4, "AR": 5, "ARm": 8, "ARl": 9}


def noisy_set(seed):
    """Truth with crowds, hidden points and unsorted ids; predictions with misses, repeats and tied scores."""
    random = np.random.default_rng(seed)
    categories = [{"id": i, "name": f"c{i}", "keypoints": list(COCO_SIGMAS)} for i in (7, 2, 4)]
    images = [{"id": int(i), "width": 400, "height": 400} for i in random.permutation(12) + 1]
    annotations, records = [], []
    for image in images:
        objects = []
        for _ in range(random.integers(0, 9)):
            corner, size = random.uniform(0, 200, 2), random.uniform(8, 200) * random.uniform(0.6, 1, 2)
            points = corner + random.random((17, 2)) * size
            seen = (random.random(17) < 0.7) * (random.random() < 0.8)
            category = int(random.choice([7, 2]))
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image["id"],
                    "category_id": category,
                    "bbox": [*corner, *size],
                    "area": 0.6 * size.prod(),
                    "iscrowd": int(random.random() < 0.1),
                    "keypoints": (np.column_stack([points, 2 * seen]) * seen[:, None]).ravel().tolist(),
                    "num_keypoints": int(seen.sum()),
                }
            )
            for _ in range(random.integers(0, 4)):
                box = np.array([corner, corner + size]) + random.normal(0, 0.06, (2, 2)) * size
                guess = points + random.normal(0, 0.04, (17, 2)) * size
                objects.append(
                    {
                        "class": f"c{category if random.random() < 0.9 else 4}",
                        "score": round(random.random(), 1),
                        "box": box.ravel().tolist(),
                        "keypoints": np.column_stack([guess, random.random(17)]).tolist(),
                    }
                )
        records.append({"image": str(image["id"]), "objects": objects})
    return {"images": images, "categories": categories, "annotations": annotations}, records


def results(coco, records, convert):
    return [
        {"image_id": image["id"], "category_id": int(entry["class"][1:]), **convert(entry)}
        for image, record in zip(coco["images"], records, strict=True)
        for entry in record["objects"]
    ]


@pytest.mark.parametrize("seed", range(3))
def test_boxes_equal_pycocotools(task, pycocotools_stats, seed):
    coco, records = noisy_set(seed)
    untouched = deepcopy(records)

    def convert(entry):
        x0, y0, x1, y1 = entry["box"]
        return {"bbox": [x0, y0, x1 - x0, y1 - y0], "score": entry["score"]}

    expected = dict(
        zip(BOX_FIGURES, pycocotools_stats(coco, results(coco, records, convert), "bbox"), strict=True)
    )
    assert task("detection", coco).score(records) == pytest.approx(expected, abs=1e-9)
    assert records == untouched


@pytest.mark.parametrize("seed", range(3))
def test_keypoints_equal_pycocotools(task, pycocotools_stats, seed):
    coco, records = noisy_set(seed)

    def convert(entry):
        points = np.array(entry["keypoints"])
        return {"keypoints": points.ravel().tolist(), "score": entry["score"] * points[:, 2].mean()}

    stats = pycocotools_stats(coco, results(coco, records, convert), "keypoints")
    expected = {name: stats[position] for name, position in POSE_FIGURES.items()}
    assert task("pose", coco).score(records) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("name", ["detection", "pose", "paper-pose", "multilabel"])
def test_the_truth_scores_100(task, name):
    scored = task(name, noisy_set(0)[0])
    assert next(iter(scored.score(scored.true_records()).values())) == pytest.approx(100)


@pytest.mark.parametrize("name", ["detection", "pose"])
def test_no_predictions_score_0(task, name):
    coco, records = noisy_set(0)
    assert set(task(name, coco).score([{"objects": []} for _ in records]).values()) == {0}


def test_ids_do_not_matter(task):
    coco, records = noisy_set(1)
    for entry in (entry for record in records for entry in record["objects"]):
        entry["score"] += entry["box"][0] * 1e-6
    expected = task("detection", coco).score(records)
    for image in coco["images"]:
        image["id"] = f"frame {image['id']}"
    for annotation in coco["annotations"]:
        annotation |= {"id": 0, "image_id": f"frame {annotation['image_id']}"}
    assert task("detection", coco).score(records) == pytest.approx(expected)


@pytest.mark.parametrize("bad", [float("nan"), float("inf")])
@pytest.mark.parametrize("name", ["detection", "pose"])
def test_a_non_finite_prediction_matches_nothing(task, one_image, name, bad):
    scored = task(name, one_image([{"keypoints": [20, 20, 2]}]))
    entry = {"class": "thing", "score": 1.0, "box": [bad] * 4, "keypoints": [[bad, bad, 1]]}
    assert scored.score([{"objects": [entry]}])["AP"] == 0


@pytest.mark.parametrize(("name", "count", "cap"), [("detection", 150, 100), ("pose", 30, 20)])
def test_crowded_images_get_an_uncapped_figure(task, one_image, name, count, cap):
    objects = [{"bbox": [10 * i, 0, 8, 8], "keypoints": [10 * i + 4, 4, 2]} for i in range(count)]
    scored = task(name, one_image(objects, size=(2000, 10)))
    figures = scored.score(scored.true_records())
    assert next(iter(figures.items())) == ("AP_uncapped", pytest.approx(100))
    assert figures["AR"] == pytest.approx(100 * cap / count)


@pytest.mark.parametrize("name", ["detection", "pose", "oriented", "masks", "multilabel"])
@pytest.mark.parametrize("labelled", [150, 15])
def test_the_truth_scores_100_on_a_crowded_image(task, one_image, name, labelled):
    objects = [{"bbox": [40 * i, 0, 16, 16]} for i in range(150)]
    for entry in objects:
        x = entry["bbox"][0]
        entry |= {"keypoints": [x + 4, 4, 2], "segmentation": [[x, 0, x + 16, 0, x + 16, 16, x, 16]]}
    records = task(name, one_image(objects, size=(6000, 20))).true_records()
    for entry in objects[:-labelled]:
        del entry["keypoints"], entry["segmentation"]
    figures = task(name, one_image(objects, size=(6000, 20))).score(records)
    assert next(iter(figures.values())) == pytest.approx(100)


def test_images_with_only_tags_are_left_out(task, one_image):
    coco = one_image([{}])
    coco["images"].append({"id": 2, "width": 100, "height": 80, "listed": False, "tags": [0]})
    scored = task("detection", coco)
    records = scored.true_records()
    records[1]["objects"] = [{"class": "thing", "score": 2.0, "box": [0, 0, 9, 9]}]
    assert scored.score(records)["AP"] == pytest.approx(100)


def test_a_pose_on_an_object_without_points_is_no_false_positive(task, one_image):
    scored = task("pose", one_image([{"keypoints": [20, 20, 2]}, {"bbox": [80, 60, 10, 10]}]))
    records = scored.true_records()
    records[0]["objects"][1] |= {"keypoints": [[85, 65, 1]], "score": 2.0}
    assert scored.score(records)["AP"] == pytest.approx(100)


def test_a_wrong_number_of_predicted_points_names_the_image(task, one_image):
    scored = task("pose", one_image([{"keypoints": [20, 20, 2]}]))
    records = scored.true_records()
    records[0]["objects"][0]["keypoints"] *= 4
    with pytest.raises(UserError, match=r"1\.jpg.*12 numbers do not make 1 points"):
        scored.score(records)
