import numpy as np
import pytest
import torch

from obj2seq.plugins.detection import enlarged
from obj2seq.plugins.masks import run_lengths
from obj2seq.plugins.oriented import code, head, rectangles, terms
from obj2seq.tasks import Estimate, geometry
from obj2seq.tasks.contract import frame_of

TILTED = rectangles.turned((20, 30, 80, 50), 30)


def random_rectangles(count, seed):
    random = np.random.default_rng(seed)
    corners, sizes = random.uniform(0, 30, (count, 2)), random.uniform(1, 40, (count, 2))
    boxes = np.hstack([corners, corners + sizes])
    angles = random.choice([0, 45, 90, *random.uniform(0, 360, 5)], count)
    return np.stack([rectangles.turned(box, angle) for box, angle in zip(boxes, angles, strict=True)])


def test_iou_equals_shapelys():
    polygon = pytest.importorskip("shapely").Polygon
    a = random_rectangles(25, 0)
    # Among them equal ones, the other way round, and ones that share an edge or part of one.
    b = np.concatenate([random_rectangles(10, 1), a[:4], a[4:8, ::-1], a[:6] + (a[:6, 1:2] - a[:6, :1]) / 2])
    shared = np.array([[polygon(p).intersection(polygon(q), grid_size=1e-8).area for q in b] for p in a])
    union = np.array([[polygon(p).area + polygon(q).area for q in b] for p in a]) - shared
    np.testing.assert_allclose(rectangles.iou(a, b), shared / union, atol=1e-6)


@pytest.mark.parametrize(
    ("labels", "least"),
    [
        ({"oriented_box": TILTED.ravel().tolist()}, 0.9999),
        ({"oriented_box": TILTED[[0, 2, 1, 3]].tolist()}, 0.9999),
        ({"segmentation": [[*TILTED.ravel(), 50, 40]]}, 0.9999),
        ({"segmentation": run_lengths([TILTED.ravel().tolist()], (100, 80))}, 0.85),
        ({"bbox": [20, 30, 60, 20], "rotation": 30}, 0.9999),
    ],
)
def test_every_source_gives_the_rectangle_and_the_truth_scores_100(task, one_image, labels, least):
    if isinstance(labels.get("segmentation"), dict):
        labels["segmentation"]["counts"] = labels["segmentation"]["counts"].decode()
    scored = task("oriented", one_image([labels]))
    read = scored.schema.read(scored.table, 0).oriented_box.double().numpy()
    assert rectangles.iou(read, TILTED[None]).item() > least
    assert scored.score(scored.true_records())["AP"] == pytest.approx(100)


def test_masks_are_no_oriented_boxes_where_the_data_has_a_key_for_those(task, one_image):
    corners = TILTED.ravel().tolist()
    objects = [{"oriented_box": corners}, {"category_id": 2, "segmentation": [corners]}]
    assert task("oriented", one_image(objects, [{"name": "bar"}, {"name": "blob"}])).spec.classes == ["bar"]


def test_a_wrong_angle_misses_though_the_upright_box_is_right(task, one_image):
    scored = task("oriented", one_image([{"oriented_box": TILTED.tolist()}]))
    records = scored.true_records()
    records[0]["objects"][0]["oriented_box"] = rectangles.turned((20, 30, 80, 50), -30).tolist()
    assert scored.score(records)["AP50"] == 0


def loss(logits, truth):
    frame = frame_of(len(truth))
    estimate = Estimate(code.to_corners(logits, frame.box), logits[:, None])
    return terms.place_loss(estimate, truth, frame) + terms.shape_loss(estimate, truth, frame)


def test_the_loss_has_no_jump_and_ignores_the_order_of_corners():
    torch.manual_seed(0)
    turning = torch.tensor(np.stack([rectangles.turned((20, 30, 80, 50), a) for a in range(361)])).float()
    logits, frame = torch.randn(1, 1, 7).expand(361, -1, -1), frame_of(1)
    estimate = Estimate(code.to_corners(logits[:, 0], frame.box), logits)
    losses = sum(term(estimate, turning, frame) for term in (terms.place_loss, terms.shape_loss))
    # The two vectors, of length log 3 and 1, turn by two and four degrees a step.
    assert losses.diff().abs().max() < np.sqrt(2) * np.radians(2 * np.log(3) + 4)
    assert losses.max() - losses.min() > 1
    for order in ([1, 2, 3, 0], [3, 2, 1, 0]):
        torch.testing.assert_close(loss(logits[:, 0], turning[:, order]), loss(logits[:, 0], turning))


def test_the_lowest_loss_decodes_to_the_truth_even_for_squares():
    boxes = [(20, 20, 60, 60), (20, 20, 61, 60), (10, 30, 80, 40)]
    truth = np.stack([rectangles.turned(box, angle) for box in boxes for angle in (0, 20, 45, 90, 170)])
    logits = torch.zeros(len(truth), 7, requires_grad=True)
    for step in range(250):
        (gradient,) = torch.autograd.grad(loss(logits, torch.tensor(truth).float()).sum(), logits)
        logits.data -= 0.5 * 0.97**step * gradient.sign()
    found = code.to_corners(logits.detach(), frame_of(len(truth)).box).double().numpy()
    assert rectangles.iou(found, truth).diagonal().min() > 0.99


def test_a_grid_that_has_learned_the_inside_gives_the_rectangle_without_correction():
    truth = np.stack([rectangles.turned((20, 30, 80, 50), angle) for angle in (0, 30, 45, 100)])
    box = geometry.bounds(torch.tensor(truth).float())
    logits, region = torch.zeros(4, 144, requires_grad=True), enlarged(box, 1.25)
    loss = terms.inside_loss(
        Estimate(box, extras=head.Grid(logits, region)), torch.tensor(truth).float(), None
    )
    # The gradient of the cross-entropy at zero is 1/2 less the target.
    covered = 0.5 - 144 * torch.autograd.grad(loss.sum(), logits)[0]
    found = code.to_corners(head._from_moments(covered, region, box), box).double().numpy()
    assert rectangles.iou(found, truth).diagonal().min() > 0.88
