import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from obj2seq.cli import main
from obj2seq.data.dataset import open_dataset
from obj2seq.data.images import read_image
from obj2seq.labelling import suspects
from obj2seq.labelling.suspects import LEAST_SUSPICION, ScoredBoxes, contradictions


def boxes(*rows):
    """Each row is a class, a score and the left edge of a square of 10 pixels."""
    classes, scores, lefts = np.array(rows, float).reshape(-1, 3).T
    return ScoredBoxes(
        classes.astype(int), np.column_stack([lefts, 0 * lefts, lefts + 10, 0 * lefts + 10]), scores
    )


def faults(labels, found):
    ranked = sorted(contradictions(labels, found), key=lambda own: -own.suspicion)
    return [(own.fault, own.label, own.prediction) for own in ranked if own.suspicion >= LEAST_SUSPICION]


def test_each_fault_is_named_once():
    labels = boxes((0, 1, 0), (1, 1, 100), (0, 1, 205))
    found = boxes((0, 0.9, 0), (0, 0.85, 100), (0, 0.8, 200), (1, 0.9, 300))
    assert sorted(faults(labels, found)) == [
        ("badly placed", 2, 2),
        ("missing", None, 3),
        ("wrong class", 1, 1),
    ]


def test_neighbours_that_overlap_and_empty_images_are_not_suspect():
    pair = boxes((0, 1, 0), (0, 1, 5))
    assert faults(pair, boxes((0, 0.9, 0), (0, 0.8, 5), (1, 0.3, 0))) == []
    assert faults(boxes(), boxes()) == []
    assert faults(boxes(), boxes((0, 0.9, 0))) == [("missing", None, 0)]


def test_check_ranks_lists_and_draws_the_labels_that_a_model_contradicts(
    untrained, few_scenes, tmp_path, monkeypatch, capsys, registry
):
    tables = open_dataset(few_scenes, registry).splits.values()
    places = {read_image(t.paths[at]).tobytes(): (t, at) for t in tables for at in range(len(t))}

    def knows_the_truth(model, image):
        objects = model.schema.read(*places[image.tobytes()])
        return replace(objects, score=0.9 * objects.score)

    monkeypatch.setattr(suspects, "predict_multiscale", knows_the_truth)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(few_scenes, "data")
    (file,) = Path("data").rglob("instances_train*.json")
    document = json.loads(file.read_text())
    removed = document["annotations"].pop(0)
    file.write_text(json.dumps(document))

    with pytest.raises(SystemExit) as stop:
        main(["check", str(file), "--model", str(untrained), "--json", "found.json", "--draw", "worst"])
    assert stop.value.code == 0
    assert "Suspect labels: 1" in capsys.readouterr().out
    (suspect,) = json.loads(Path("found.json").read_text())["suspects"]
    assert (suspect["fault"], suspect["predicted_box"][:2]) == (
        "missing",
        pytest.approx(removed["bbox"][:2], abs=0.01),
    )
    assert [path.name for path in Path("worst").iterdir()] == [f"1-{Path(suspect['image']).name}"]
