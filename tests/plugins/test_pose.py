import math

import pytest
import torch

from obj2seq.plugins.pose.head import SIDE
from obj2seq.plugins.pose.mirror import pairs_by_name
from obj2seq.tasks import Affine, Estimate, Frame
from obj2seq.tasks.contract import SIZES, frame_of, run_head
from obj2seq.tasks.errors import UserError

FLIP = Affine.scaling(-1, 1, 100)


@pytest.mark.parametrize(
    ("names", "pairs"),
    [
        (["head", "tail"], None),
        (["nose", "left_eye", "right_eye"], [("left_eye", "right_eye")]),
        (["REye", "LEye", "tail base"], [("LEye", "REye")]),
        (["wing.L", "wing.R"], [("wing.L", "wing.R")]),
        (["nose", "left_eye"], None),
        (["1", "2"], None),
        (["point_1", "point_2"], None),
        (["lefteye", "righteye"], [("lefteye", "righteye")]),
        (["EYELEFT", "EYERIGHT"], [("EYELEFT", "EYERIGHT")]),
        (["tl", "tr", "bl", "br"], [("tl", "tr"), ("bl", "br")]),
        (["lwri", "rwri", "lsho", "rsho", "neck"], [("lwri", "rwri"), ("lsho", "rsho")]),
        (["LF_paw", "RF_paw", "LH_paw", "RH_paw"], [("LF_paw", "RF_paw"), ("LH_paw", "RH_paw")]),
        (
            ["head", "wingL", "wingR", "forelegL4", "forelegR4"],
            [("wingL", "wingR"), ("forelegL4", "forelegR4")],
        ),
        (["paw1LH", "paw2LF", "paw3RF", "paw4RH"], None),
        (["left_eye", "right_eye", "ear1", "ear2"], None),
        (["left_eye", "right_eye", "earL"], None),
        (["lock", "rock"], None),
        (["rechteroog", "linkeroog"], None),
        (["左目", "右目"], None),
        (["auge_links", "auge_rechts"], None),
    ],
)
def test_pairs_come_from_names_or_there_is_no_flip(names, pairs):
    assert pairs_by_name(names) == pairs


def test_a_flip_swaps_the_datas_pairs(task, one_image):
    objects = [{"keypoints": [10, 1, 2, 20, 2, 1, 0, 0, 0]}]
    assert "flip" not in task("pose", one_image(objects)).schema.changes
    pose = task("pose", one_image(objects, [{"name": "thing", "flip_idx": [1, 0, 2]}]))
    flipped = pose.schema.transform(pose.schema.read(pose.table, 0), FLIP).keypoints[0]
    assert "flip" in pose.schema.changes
    assert flipped[:2].tolist() == [[80, 2, 1], [90, 1, 1]] and flipped[2, 2] == 0


@pytest.mark.parametrize(
    ("names", "order", "pairs", "contradicts"),
    [
        (["left_eye", "right_eye", "nose"], [0, 1, 2], [("left_eye", "right_eye")], True),
        (["left_eye", "right_eye", "nose"], [2, 1, 0], None, True),
        (["left_eye", "right_eye", "ear1"], [0, 1, 2], None, True),
        (["linkeroog", "rechteroog", "neus"], [0, 1, 2], None, False),
        (["linkeroog", "rechteroog", "neus"], [1, 0, 2], [("linkeroog", "rechteroog")], False),
    ],
)
def test_a_doubtful_flip_idx_never_mirrors_wrongly(task, one_image, names, order, pairs, contradicts):
    categories = [{"name": "face", "keypoints": names, "flip_idx": order}]
    pose = task("pose", one_image([{"keypoints": [10, 1, 2] * 3}], categories))
    assert (pose.kind.options.flip_pairs, "flip" in pose.schema.changes) == (pairs, pairs is not None)
    assert bool(pose.kind.remarks(pose.table.categories)) == contradicts


def test_a_spec_can_allow_mirrors_that_swap_nothing(task, one_image):
    data = one_image([{"keypoints": [1, 1, 2, 5, 5, 2]}], [{"name": "a", "keypoints": ["head", "tail"]}])
    assert "flip" not in task("pose", data).schema.changes
    assert (
        "flip" in task([{"field": "keypoints", "kind": "keypoints", "flip_pairs": []}], data).schema.changes
    )


def test_without_an_area_an_object_covers_53_percent_of_its_box(task, one_image):
    def recall(**keys):
        pose = task("pose", one_image([{"keypoints": [20, 20, 2], **keys}]))
        pose.table.area_given[:] = bool(keys)
        records = pose.true_records()
        records[0]["objects"][0]["keypoints"][0][0] += 3
        return pose.score(records)["AR"]

    assert recall() == recall(area=0.53 * 40 * 30) < recall(area=40 * 30)


def test_extras_of_another_shape_are_refused_and_names_survive_a_map(task, one_image):
    kind = task("pose", one_image([{"keypoints": [1, 1, 2]}])).kind
    frame, truth = frame_of(1), torch.tensor([[[33.0, 41, 1]]])
    first, second = run_head(kind.head(SIZES), torch.randn(1, 1, 32), frame, torch.randn(1, 32, 64, 96))
    for name, estimate in (("map", first), ("confidence", second)):
        distance = kind.terms()[name].distance
        assert distance(estimate.map(torch.clone), truth, frame) > 0
        with pytest.raises(TypeError, match="PointExtras"):
            distance(Estimate(estimate.value, extras=(truth,) * 3), truth, frame)


def test_classes_have_their_own_skeletons(task, one_image):
    categories = [
        {"name": "fish", "keypoints": ["nose", "tail"], "skeleton": [[1, 2]], "sigmas": [0.1, 0.2]},
        {"name": "bird", "keypoints": ["tail", "beak", "left_knee"], "skeleton": [[0, 1]]},
        {"name": "rock"},
    ]
    objects = [
        {"keypoints": [1, 2, 2, 3, 4, 2]},
        {"category_id": 2, "keypoints": [5, 6, 7, 8, 9, 10]},
        {"category_id": 3},
    ]
    pose = task("pose", one_image(objects, categories))
    assert pose.spec.classes == ["fish", "bird"]
    assert pose.kind.names == ["nose", "tail", "beak", "left_knee"]
    assert pose.kind.sigmas == [0.1, 0.2, 0.07, 0.087]
    assert pose.kind.skeleton("bird").skeleton == [("tail", "beak")]
    assert pose.schema.read(pose.table, 0).keypoints[:, 1].tolist() == [[3, 4, 1], [5, 6, 1]]
    records = pose.true_records()
    assert records[0]["objects"][1]["keypoints"] == [[5, 6, 1], [7, 8, 1], [9, 10, 1]]
    assert pose.score(records)["AP"] == pytest.approx(100)


def test_a_spec_picks_points_by_name(task, one_image):
    data = one_image([{"keypoints": [1, 2, 2, 3, 4, 2, 5, 6, 2]}], [{"name": "a", "keypoints": list("xyz")}])
    pose = task([{"field": "keypoints", "kind": "keypoints", "names": ["z", "x"]}], data)
    assert pose.true_records()[0]["objects"][0]["keypoints"] == [[5, 6, 1], [1, 2, 1]]
    with pytest.raises(UserError, match=r"unknown point 'zz'\. Did you mean 'z'"):
        task([{"field": "keypoints", "kind": "keypoints", "names": ["zz", "x"]}], data)
    with pytest.raises(UserError, match="17 names for the 3 points"):
        task("paper-pose", data)


def test_points_outside_a_crop_become_unlabelled(task, one_image):
    pose = task("pose", one_image([{"keypoints": [12, 12, 2, 45, 30, 2]}]))
    objects = pose.schema.read(pose.table, 0)
    assert pose.schema.crop(objects, torch.tensor([0.0, 0, 30, 80])).keypoints[0, :, 2].tolist() == [1, 0]
    assert not pose.schema.crop(objects, torch.tensor([20.0, 0, 30, 80])).known["keypoints"][0]


def test_terms_follow_the_papers_formulas(task, one_image):
    data = one_image([{"keypoints": [1, 1, 2, 2, 2, 2]}], [{"name": "a", "keypoints": ["nose", "tail"]}])
    kind = task("pose", data).kind
    frame = Frame(torch.tensor([0.0, 0, 50, 40]), torch.tensor([100.0, 200]), torch.tensor(0))
    estimate = Estimate(kind.decode(torch.tensor([[0.02, 0.05], [9, 9]]), frame))
    assert estimate.value[0].tolist() == [26, 22, 1]
    terms, given = kind.terms(), (estimate, torch.tensor([[25.0, 20, 1], [0, 0, 0]]), frame)
    squared, area = 0.01**2 + 0.01**2, 0.5 * 0.2
    found = [terms[name].distance(*given) for name in ("l1", "oks", "paper_oks", "map", "confidence")]
    expected = [0.02, 1 - math.exp(-5 / (4000 * 0.052**2)), 1 - math.exp(-squared / (2 * area * 0.026)), 0, 0]
    assert found == pytest.approx(expected, abs=1e-6)
    assert terms["paper_oks"].matching_distance(*given) == pytest.approx(
        1 - math.exp(-squared / (2 * area * 0.052**2)), abs=1e-6
    )
    assert terms["l1"].count(given[1][None]).tolist() == [1]


def test_the_map_term_alone_leads_the_head_to_a_point(task, one_image):
    kind = task("pose", one_image([{"keypoints": [1, 1, 2]}])).kind
    torch.manual_seed(0)
    head, frame, truth = kind.head(SIZES), frame_of(1), torch.tensor([[[33.3, 41.7, 1]]])
    tokens, picture = torch.randn(1, 1, 32), torch.randn(1, 32, 64, 96)
    optimiser = torch.optim.SGD(head.parameters(), 0.003, momentum=0.8)
    for _ in range(80):
        first, second = run_head(head, tokens, frame, picture)
        optimiser.zero_grad()
        kind.terms()["map"].distance(first, truth, frame).sum().backward()
        optimiser.step()
    assert (second.value - truth)[..., :2].abs().max() < 0.1 * 64 / SIDE
