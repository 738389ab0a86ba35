"""The checks that every kind passes, for its own tests to import. They need no model and no data set.

>>> @pytest.mark.parametrize("check", CHECKS)
... def test_contract(check):
...     check(Case(MyKind, labels=[[1, 2], [3, 4]]))
"""

import io
import json
import pickle
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any
from unittest.mock import create_autospec

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from obj2seq.tasks import geometry
from obj2seq.tasks.geometry import Affine
from obj2seq.tasks.head import Estimate, Frame, Head, HeadSizes, View
from obj2seq.tasks.kind import ALL_CHANGES, Change, Kind, Pen
from obj2seq.tasks.settings import validate
from obj2seq.tasks.table import Annotation, Category

SIZE = (96, 64)
"""The width and height of the image that a case's labels lie in."""
BOX = (16.0, 8.0, 80.0, 56.0)
"""The box of each of a case's objects."""
SIZES = HeadSizes(width=32, query_width=32, backbone=(8, 16, 24))

_CHANGES: dict[Change, Affine] = {
    "move": Affine.scaling(1, 1, 7, -5),
    "scale": Affine.scaling(1.5, 1.25),
    "flip": Affine.scaling(-1, 1, SIZE[0]),
    "turn": Affine(torch.tensor([[0.0, 1, 0], [-1, 0, SIZE[0]]])),
}


@dataclass(frozen=True)
class Case:
    """A kind, and two or more different labels for it as a data set would give them."""

    kind_type: type[Kind]
    labels: Sequence[Any]
    options: dict[str, Any] = field(default_factory=dict)
    """As in a spec."""
    category: dict[str, Any] = field(default_factory=dict)
    """The further keys of the objects' class."""
    tolerance: float = 1e-4
    """The mean difference by which a value may change on its way through JSON."""
    field_name: str = "example"
    """For a metric that looks its field up by name."""

    def annotation(self, label: Any) -> Annotation:
        columns = {self.options.get("source") or self.field_name: [label]}
        return Annotation(Category("thing", 1, self.category), SIZE, BOX, columns)

    @cached_property
    def kind(self) -> Kind:
        options = validate(self.kind_type.Options, self.options, self.kind_type.name)
        options = self.kind_type.complete(self.field_name, options, map(self.annotation, self.labels))
        return self.kind_type(self.field_name, options)

    def read(self, label: Any) -> Tensor:
        value = self.kind.read(self.annotation(label))
        assert value is not None, f"read gave None for {label!r}"
        assert value.shape == self.kind.shape and value.dtype == torch.float32, (
            "read gives float32 of `shape`"
        )
        return value

    @property
    def values(self) -> Tensor:
        return torch.stack([self.read(label) for label in self.labels])


def frame_of(count: int) -> Frame:
    """Objects with slightly different boxes."""
    box = torch.tensor(BOX) + torch.arange(count)[:, None]
    return Frame(box, torch.tensor(SIZE).float().expand(count, 2), torch.zeros(count, dtype=torch.int64))


def run_head(head: Head, tokens: Tensor, frame: Frame, picture: Tensor) -> list[Estimate]:
    """Every pass of a head built for `SIZES`, on features pooled from `picture`, [1, 32, height, width]."""

    def sample(points: Tensor) -> Tensor:
        assert points.dtype == torch.float32, "positions stay in float32"
        grid = 2 * points / frame.size[:, None] - 1
        sampled = F.grid_sample(picture.float(), grid[None], align_corners=False)
        return sampled[0].permute(1, 2, 0).to(tokens.dtype)

    levels = [F.avg_pool2d(picture, 2**level) for level in (2, 3, 4)]
    backbone = [level[:, :channels] for level, channels in zip(levels, SIZES.backbone, strict=True)]
    view = View(frame, torch.zeros_like(frame.classes), tokens[:, 0], sample, backbone, levels[1:], SIZE)
    estimates: list[Estimate] = []
    for _ in range(head.passes):
        estimates.append(head(tokens, view, estimates[-1].map(Tensor.detach) if estimates else None))
    return estimates


def _through_head(kind: Kind, head: Head, count: int, dtype: torch.dtype = torch.float32) -> list[Estimate]:
    tokens = torch.randn(count, kind.tokens, SIZES.width, dtype=dtype)
    return run_head(head, tokens, frame_of(count), torch.randn(1, SIZES.width, *SIZE[::-1], dtype=dtype))


def _estimates(kind: Kind, count: int, spread: float = 1.0) -> tuple[list[Estimate], list[Tensor]]:
    """What `decode` gives, then each pass of the kind's head; and the tensors that learn from them."""
    torch.manual_seed(0)
    logits = (spread * torch.randn(count, kind.tokens, kind.width)).requires_grad_()
    estimates, head = [Estimate(kind.decode(logits, frame_of(count)), logits)], kind.head(SIZES)
    if head is None:
        return estimates, [logits]
    return estimates + _through_head(kind, head, count), [logits, *head.parameters()]


def _assert_close(a: Tensor, b: Tensor, message: str) -> None:
    torch.testing.assert_close(a, b, atol=1e-3, rtol=1e-4, msg=lambda details: f"{message}\n{details}")


def options_survive_a_checkpoint(case: Case) -> None:
    """Completed options are stored as JSON, and completing them again changes nothing."""
    options = case.kind.options
    stored = validate(case.kind_type.Options, json.loads(options.model_dump_json()), case.kind.name)
    assert stored == options, "the options change on their way through JSON"
    assert case.kind_type.complete(case.field_name, stored, map(case.annotation, case.labels)) == options
    assert case.kind.survives <= ALL_CHANGES, f"`survives` may hold only {sorted(ALL_CHANGES)}"


def values_survive_json(case: Case) -> None:
    """`read` takes what `write` gives, and `draw` draws it."""
    for value in case.values:
        written = json.loads(json.dumps(case.kind.write(value, "thing", SIZE), allow_nan=False))
        change = (case.read(written) - value).abs().mean()
        assert change <= case.tolerance, f"writing and reading changes a value by {change:g}"
        case.kind.draw(create_autospec(Pen, instance=True), written, "thing")


def predictions_are_values(case: Case) -> None:
    """Decoding gives finite values of the kind's shape, which can be written and drawn."""
    for estimate in _estimates(case.kind, 3)[0]:
        assert estimate.value.shape == (3, *case.kind.shape), "a prediction has the layout `shape`"
        assert estimate.value.isfinite().all(), "a prediction is finite"
        written = json.loads(json.dumps(case.kind.write(estimate.value[0].detach(), "thing", SIZE)))
        case.kind.draw(create_autospec(Pen, instance=True), written, "thing")
    logits, frame = torch.randn(3, case.kind.tokens, case.kind.width), frame_of(3)
    nested = case.kind.decode(logits[None], frame.map(lambda tensor: tensor[None]))
    _assert_close(nested[0], case.kind.decode(logits, frame), "decode takes any leading dimensions")


def values_follow_affine_maps(case: Case) -> None:
    """Maps that the kind survives, flips included, compose and can be undone; bounds move with them."""
    kind, values = case.kind, case.values
    # Every prediction is scaled back to its image's size, whatever the kind survives.
    maps = [affine for change, affine in _CHANGES.items() if change in kind.survives | {"move", "scale"}]
    for first in maps:
        moved = kind.transform(values, first)
        _assert_close(values, case.values, "transform must not change its input")
        _assert_close(kind.transform(moved, first.inverse()), values, "the inverse map restores a value")
        for second in maps:
            _assert_close(
                kind.transform(moved, second), kind.transform(values, second @ first), "maps compose"
            )
        before, after = kind.bounds(values[0]), kind.bounds(moved[0])
        if before is not None and after is not None:
            apart = (geometry.bounds(first(geometry.corners(before))) - after).abs().max()
            assert apart <= 1, "the bounds move with the value"


def cropping_keeps_the_layout(case: Case) -> None:
    """A window over the whole image changes nothing, and any other leaves finite values."""
    values, known = case.kind.crop(case.values, torch.tensor([0.0, 0, *SIZE]))
    _assert_close(values, case.values, "a window over the whole image changes nothing")
    assert known.dtype == torch.bool and known.tolist() == [True] * len(values)
    for window in ([0.0, 0, SIZE[0] / 2, SIZE[1]], [500.0, 500, 600, 600]):
        values, known = case.kind.crop(case.values, torch.tensor(window))
        assert values.shape == case.values.shape and known.shape == (len(values),) and values.isfinite().all()


def all_pairs_agree_with_single_pairs(case: Case) -> None:
    """Matching calls a term on estimates [N, Q, ...] and truth [N, 1, ...]; the loss, on single pairs."""
    truth, queries = case.values, 3
    frame, terms = frame_of(len(truth)), case.kind.terms()
    functions = [
        (name, f) for name, term in terms.items() for f in (term.distance, term.matching_distance) if f
    ]
    for estimate in _estimates(case.kind, len(truth) * queries)[0]:
        grouped = estimate.map(lambda tensor: tensor.unflatten(0, (len(truth), queries)))
        for name, distance in functions:
            together = distance(grouped, truth[:, None], frame.map(lambda tensor: tensor[:, None]))
            for query in range(queries):
                alone = distance(grouped.map(partial(torch.select, dim=1, index=query)), truth, frame)
                assert alone.shape == (len(truth),), f"the term '{name}' gives one number an object"
                _assert_close(together[:, query], alone, f"the term '{name}' differs for all pairs")


def unknown_values_are_harmless(case: Case) -> None:
    """A missing label reads as None. Its placeholder, zeros, gives finite terms and gradients."""
    kind, count = case.kind, len(case.labels)
    assert kind.read(replace(case.annotation(None), box=None)) is None, "a missing label reads as None"
    placeholder = torch.zeros(count, *kind.shape)
    assert kind.crop(kind.transform(placeholder, _CHANGES["flip"]), torch.tensor(BOX))[0].isfinite().all()
    for truth, spread in ((placeholder, 1), (placeholder, 0), (case.values, 0), (case.values, 30)):
        estimates, learning = _estimates(kind, count, spread)
        for name, term in kind.terms().items():
            total = torch.stack([term.distance(e, truth, frame_of(count)) for e in estimates]).sum()
            assert total.isfinite(), f"the term '{name}' is not finite"
            if total.requires_grad:
                gradients = torch.autograd.grad(total, learning, retain_graph=True, materialize_grads=True)
                assert all(g.isfinite().all() for g in gradients), f"the gradient of '{name}' is not finite"


def no_objects_are_no_trouble(case: Case) -> None:
    """Everything takes zero objects."""
    kind, nothing = case.kind, case.values[:0]
    assert kind.transform(nothing, _CHANGES["flip"]).shape == nothing.shape
    assert kind.crop(nothing, torch.tensor(BOX))[0].shape == nothing.shape
    for estimate in _estimates(kind, 0)[0]:
        assert estimate.value.shape == nothing.shape
        for name, term in kind.terms().items():
            assert term.distance(estimate, nothing, frame_of(0)).shape == (0,), f"the term '{name}'"


def everything_learns(case: Case) -> None:
    """With the default weights, the logits and every parameter of the head get a gradient."""
    truth = case.values
    estimates, learning = _estimates(case.kind, len(truth))
    terms = [term for term in case.kind.terms().values() if term.loss]
    torch.stack(
        [t.distance(e, truth, frame_of(len(truth))) for t in terms for e in estimates]
    ).sum().backward()
    assert all(tensor.grad is not None for tensor in learning), "a parameter of the head gets no gradient"
    assert learning[0].grad is not None and learning[0].grad.any(), "the logits get no gradient"


def the_head_runs_in_bfloat16(case: Case) -> None:
    """Under autocast, as in training, and with cast weights, as in inference, values stay in float32."""
    if (head := case.kind.head(SIZES)) is None:
        return
    assert not any(isinstance(m, nn.BatchNorm1d | nn.BatchNorm2d) for m in head.modules()), "no batch norm"
    with torch.autocast("cpu", torch.bfloat16):
        estimates = _through_head(case.kind, head, 2)
    estimates += _through_head(case.kind, head.bfloat16(), 2, torch.bfloat16)
    assert all(estimate.value.dtype == torch.float32 for estimate in estimates), "values are float32"


class _Pickler(pickle.Pickler):
    """Passes over the classes of a file that was run and not imported. As a plugin, it will be imported."""

    def persistent_id(self, value: object) -> str | None:
        is_unimported = isinstance(value, type) and value.__module__ not in sys.modules
        return (
            "unimported" if is_unimported and "<locals>" not in getattr(value, "__qualname__", "") else None
        )


def the_kind_can_be_pickled(case: Case) -> None:
    """On macOS and Windows, a kind is pickled to reach the loader's workers. Its head is saved likewise."""
    try:
        _Pickler(io.BytesIO()).dump((case.kind, case.kind.head(SIZES)))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise AssertionError(
            f"the kind or its head cannot be pickled: {error}. Keep no lambda or local class in an attribute."
        ) from error


CHECKS: tuple[Callable[[Case], None], ...] = (
    options_survive_a_checkpoint,
    values_survive_json,
    predictions_are_values,
    values_follow_affine_maps,
    cropping_keeps_the_layout,
    all_pairs_agree_with_single_pairs,
    unknown_values_are_harmless,
    no_objects_are_no_trouble,
    everything_learns,
    the_head_runs_in_bfloat16,
    the_kind_can_be_pickled,
)
