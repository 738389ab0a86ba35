import numpy as np
import pytest

from obj2seq.evaluation.thresholds import choose_thresholds
from tests.data.painted import painted_table, schema_for

HERE, ELSEWHERE = (0, 0, 20, 20), (30, 25, 50, 45)


def choose(registry, **classes):
    """Each class gives the scores of its right predictions, one an image, and of its wrong ones."""
    images, records = [], []
    for name, (right, wrong) in classes.items():
        for scores, box, objects in ((right, HERE, [(name, HERE)]), (wrong, ELSEWHERE, [])):
            images += [{"objects": objects} for _ in scores]
            records += [{"objects": [{"class": name, "score": score, "box": box}]} for score in scores]
    table = painted_table(None, images)
    return choose_thresholds(schema_for(registry, [table]), [table], [records])


def test_a_threshold_lies_in_the_middle_of_a_gap(registry):
    assert choose(registry, red=([0.8] * 40, [0.4] * 40))["red"] == pytest.approx(0.6, abs=0.011)


def test_one_stray_object_does_not_move_it_to_an_edge(registry):
    assert 0.4 < choose(registry, red=([0.9] * 19 + [0.12], [0.1] * 20))["red"] < 0.6


def test_common_classes_get_their_own_and_the_others_share_one(registry):
    chosen = choose(registry, red=([0.9] * 40, [0.7] * 40), green=([0.4] * 40, [0.2] * 40), blue=([0.9], []))
    assert (chosen["red"], chosen["green"]) == pytest.approx((0.8, 0.3), abs=0.011)
    assert 0.2 < chosen["blue"] < 0.4
    rare = choose(registry, red=([0.9] * 8, [0.5] * 8), green=([0.7] * 4, [0.3]))
    assert rare == dict.fromkeys(["red", "green", "blue"], rare["red"]) and 0.5 < rare["red"] < 0.7


def test_nothing_is_said_of_too_few_objects_or_a_model_that_guesses(registry):
    assert choose(registry, red=([0.9] * 5, [0.1] * 5)) == {}
    random = np.random.default_rng(0)
    assert choose(registry, red=(random.random(40), random.random(600))) == {}
