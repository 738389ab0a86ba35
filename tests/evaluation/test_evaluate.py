import json
import shutil
from pathlib import Path

import pytest

import obj2seq
from obj2seq.data.dataset import open_dataset
from obj2seq.evaluation.predictions import predict_table
from obj2seq.inference.runner import Runner
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.spec import builtin_spec
from obj2seq.viz.draw import true_record


@pytest.fixture(scope="module")
def model(untrained):
    return obj2seq.load(untrained, device="cpu")


@pytest.fixture(scope="module")
def splits(few_scenes, registry):
    return open_dataset(few_scenes, registry).splits


@pytest.fixture
def truth(model, splits):
    """The labels of the training split, which has people, as predictions."""
    table, records = splits["train"], []
    for image in range(len(table)):
        record = true_record(model.schema, table, image)
        objects = [entry | {"score": 1.0} for entry in record["objects"]]
        labels = dict.fromkeys(record["labels"], 1.0)
        records.append(record | {"image": table.paths[image], "labels": labels, "objects": objects})
    return records


@pytest.fixture
def score_lines(few_scenes, tmp_path):
    def score(records, encoding="utf-8", newline="\n", **options):
        path = tmp_path / "found.jsonl"
        path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding, newline=newline)
        return obj2seq.evaluate(path, few_scenes, split="train", **options)

    return score


def headlines(scores):
    return {task: round(next(iter(figures.values())), 6) for task, figures in scores.items()}


def test_the_truth_scores_100_also_when_moved_reordered_and_saved_on_windows(truth, score_lines):
    assert headlines(score_lines(truth)) == {"detection": 100, "multilabel": 100, "pose": 100}
    moved = [r | {"image": "D:\\photos\\" + "\\".join(Path(r["image"]).parts[-2:])} for r in truth[::-1]]
    namesake = moved[0] | {"image": f"other/{Path(truth[-1]['image']).name}", "objects": []}
    assert score_lines([namesake, *moved], "utf-8-sig", "\r\n") == score_lines(truth)


def test_a_file_is_scored_on_the_tasks_that_it_has(truth, score_lines):
    def bare(entry):
        return {key: entry[key] for key in ("class", "score", "box")}

    boxes = [{"image": r["image"], "objects": [*map(bare, r["objects"])]} for r in truth]
    assert headlines(score_lines(boxes)) == {"detection": 100}
    assert headlines(score_lines(truth, tasks="pose")) == {"pose": 100}
    assert headlines(score_lines([r | {"objects": []} for r in truth])) == {"multilabel": 100}
    assert headlines(score_lines([{"image": r["image"]} for r in truth])) == {"detection": 0}


def changed(records, **changes):
    return [r | {"objects": [entry | changes for entry in r["objects"]]} for r in records]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda records: records[1:], "no line for 1 of the 4 images"),
        (lambda records: [*records, records[0]], "has 2 lines"),
        (lambda records: [], "is empty"),
        (lambda records: [records], "line 1: not a JSON object"),
        (lambda records: [r | {"width": 7} for r in records], "7 x"),
        (lambda records: changed(records, box=[0, 0, float("nan"), 1]), "line 1: not JSON of finite"),
        (lambda records: changed(records, box=[0, 0]), r"line 1: objects\.0\.box"),
        (lambda records: changed(records, keypoints=[[1, 2, 3]]), "'keypoints'"),
        (lambda records: changed([r | {"labels": {}} for r in records], **{"class": 3}), "shares no class"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(spoil, message, truth, score_lines):
    with pytest.raises(UserError, match=message):
        score_lines(spoil(truth))


def test_a_model_and_its_predictions_score_the_same(model, few_scenes, splits, score_lines, tmp_path):
    outputs = {"json": tmp_path / "scores.json", "report": tmp_path / "report.html"}
    for _ in range(2):
        scores = obj2seq.evaluate(model, few_scenes, split="train", **outputs)
    assert list(scores) == ["detection", "multilabel", "pose"]
    assert json.loads(outputs["json"].read_text()) == scores
    assert "person" in outputs["report"].read_text(encoding="utf-8")
    results = model.predict(Path(splits["train"].paths[0]).parent, threshold=0)
    assert score_lines([result.record() for result in results]) == scores


@pytest.mark.parametrize("span", [1, 3])
def test_records_do_not_depend_on_how_images_are_shared_out(model, splits, span, monkeypatch):
    monkeypatch.setattr(Runner, "span", span)
    whole = predict_table(model, splits["train"])
    assert predict_table(model, splits["train"], [3, 1]) == [whole[3], whole[1]]
    assert predict_table(model, splits["train"], []) == []


@pytest.fixture
def lone(few_scenes, tmp_path):
    """Writes the training scenes, changed, as one file beside its images."""

    def write(change):
        folder = shutil.copytree(next(few_scenes.glob("train*")), tmp_path / "data", dirs_exist_ok=True)
        content = json.loads(next(few_scenes.glob("annotations/instances_train*")).read_text())
        change(content)
        (folder / "labels.json").write_text(json.dumps(content))
        return folder

    return write


def test_classes_are_matched_by_name_and_results_carry_the_datas_ids(model, few_scenes, lone, tmp_path):
    def renumber(content):
        for category in content["categories"]:
            category["id"] = 100 - category["id"]
        for annotation in content["annotations"]:
            annotation["category_id"] = 100 - annotation["category_id"]

    scores = obj2seq.evaluate(model, lone(renumber), split="train", coco_results=tmp_path)
    assert scores == obj2seq.evaluate(model, few_scenes, split="train", tasks=["detection", "multilabel"])
    assert min(e["category_id"] for e in json.loads((tmp_path / "box_results.json").read_text())) > 80


def test_without_a_validation_split_the_block_set_aside_is_scored(model, lone, tmp_path, capsys):
    obj2seq.evaluate(model, lone(lambda content: None), coco_results=tmp_path)
    assert len({entry["image_id"] for entry in json.loads((tmp_path / "box_results.json").read_text())}) == 1
    assert "set aside" in capsys.readouterr().err


def test_results_for_a_split_without_annotations_load_in_pycocotools(model, few_scenes, lone, tmp_path):
    from pycocotools.coco import COCO

    data = lone(lambda content: content.pop("annotations"))
    with pytest.raises(UserError, match="no labels"):
        obj2seq.evaluate(model, data)
    assert obj2seq.evaluate(model, data, coco_results=tmp_path) == {}
    truth = COCO(next(few_scenes.glob("annotations/instances_train*")))
    boxes = truth.loadRes(str(tmp_path / "box_results.json"))
    assert len(boxes.anns) == 4 * 20
    x0, y0, x1, y1 = (
        model.predict(data / truth.imgs[boxes.anns[1]["image_id"]]["file_name"], threshold=0)
        .objects.box[0]
        .tolist()
    )
    assert boxes.anns[1]["bbox"] == pytest.approx([x0, y0, x1 - x0, y1 - y0], abs=0.01)
    people = json.loads((tmp_path / "keypoints_results.json").read_text())
    assert {(len(entry["keypoints"]), "bbox" in entry) for entry in people} == {(51, False)}


def test_flat_keypoints_and_a_spec_given_as_a_path_serve_every_output(truth, score_lines, tmp_path):
    for entry in (entry for record in truth for entry in record["objects"] if "keypoints" in entry):
        entry["keypoints"] = [number for point in entry["keypoints"] for number in point]
        entry["box"] = [0, 0, 1, 1]  # An error, so that the report draws it.
    outputs = {"report": tmp_path / "report.html", "coco_results": tmp_path}
    assert headlines(score_lines(truth, tasks=builtin_spec("pose"), **outputs)) == {"pose": 100}
    results = json.loads((tmp_path / "keypoints_results.json").read_text())
    assert {len(entry["keypoints"]) for entry in results} == {51}
