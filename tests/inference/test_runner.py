"""Geometry, order and streaming, with a stand-in network whose right answers are known."""

from itertools import count, islice

import numpy as np
import pytest
import torch
from scipy import ndimage

from obj2seq.core.postprocess import Prediction, Request
from obj2seq.inference import runner as runner_module
from obj2seq.inference import tiling
from obj2seq.inference.runner import Runner
from obj2seq.inference.sources import sources
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.objects import Objects
from obj2seq.tasks.resize import Resize
from obj2seq.tasks.schema import ModelClass, Schema


class Spotter:
    """Finds each white patch of at least four pixels a side, and scores smaller ones higher."""

    def __init__(self, registry, margin=0):
        spec = registry.spec("detection").model_copy(update={"classes": ["spot"]})
        self.schema = Schema([ModelClass(name="spot", id=7)], [spec], registry)
        self.margin = torch.tensor([-margin, -margin, margin, margin])
        self.batches = []

    def predict(self, images, request):
        self.batches.append(len(images.pixels))
        found = []
        for pixels in images.pixels:
            patches = ndimage.find_objects(ndimage.label(pixels[0].numpy() > 127)[0])
            box = (
                torch.tensor([[x.start, y.start, x.stop, y.stop] for y, x in patches]).reshape(-1, 4).float()
            )
            box = box[(box[:, 2:] - box[:, :2] >= 4).all(1)]
            score, known = 0.5 + 1 / (box[:, 2:] - box[:, :2]).sum(1), torch.ones(len(box), dtype=torch.bool)
            found.append(Objects(known.long() - 1, score, {"box": box + self.margin}, {"box": known}))
        return Prediction(torch.tensor([[float(len(objects) > 0)] for objects in found]), found)


def scene(width, height, boxes):
    pixels = np.zeros((height, width), np.uint8)
    for x0, y0, x1, y1 in boxes:
        pixels[y0:y1, x0:x1] = 255
    return pixels


def run(network, source, resize=None, tile=None):
    return Runner(network, torch.device("cpu"), resize or Resize(size=64), Request(), tile).run(
        sources(source)
    )


def test_boxes_return_to_the_original_pixels_when_each_axis_has_its_own_scale(registry):
    (result,) = run(Spotter(registry), scene(300, 128, [(50, 20, 150, 100)]), Resize(size=64, multiple=64))
    assert result.objects.box.tolist() == [pytest.approx([50, 20, 150, 100], abs=1.2)]
    assert result.record()["objects"][0]["class_id"] == 7
    result.objects.box.mul_(2)


def test_boxes_are_clipped(registry):
    (result,) = run(Spotter(registry, margin=500), scene(300, 128, [(50, 20, 150, 100)]))
    assert result.objects.box.tolist() == [[0, 0, 300, 128]]


def test_only_images_of_one_size_share_a_batch_and_the_order_is_kept(registry, monkeypatch, tmp_path):
    monkeypatch.setattr(Runner, "span", 4)
    (tmp_path / "bad.jpg").touch()
    network, widths = Spotter(registry), [64, 96, 64, 64, 96]
    scenes = [scene(width, 64, [(at, 0, at + 8, 8)]) for at, width in enumerate(widths)]
    *before, error, last = run(network, [*scenes[:4], tmp_path / "bad.jpg", scenes[4]])
    assert [result.objects.box[0, 0].item() for result in [*before, last]] == [0, 1, 2, 3, 4]
    assert isinstance(error, UserError)
    assert network.batches == [3, 1, 1]


def test_an_endless_stream_is_read_only_a_little_ahead(registry):
    read = count()
    results = run(Spotter(registry), (scene(64, 64, []) for _ in read))
    assert len(list(islice(results, 5))) == 5
    assert next(read) <= 2 * 32 + 1


@pytest.mark.parametrize("seed", range(5))
def test_tiles_find_each_small_object_once_and_keep_a_large_one_whole(registry, seed):
    jitter = np.random.default_rng(seed).integers(0, 20, (100, 2)).tolist()
    corners = [(32 * (at % 10) + x, 32 * (at // 10) + y) for at, (x, y) in enumerate(jitter)]
    small, large = [(x, y, x + 9, y + 9) for x, y in corners], (352, 64, 496, 256)
    image = scene(512, 320, [*small, large])
    (without,) = run(Spotter(registry), image)
    (tiled,) = run(Spotter(registry), image, tile=64)
    assert len(without.objects) == 1
    *found_small, found_large = sorted(map(tuple, tiled.objects.box.round().tolist()))
    assert found_small == sorted(small)
    assert found_large == pytest.approx(large, abs=3)
    assert tiled.objects.score.diff().max() <= 0


def test_tiles_cover_the_image_and_have_a_limit():
    whole, *tiles = tiling.windows((1000, 90), 256)
    assert whole == (0, 0, 1000, 90)
    assert scene(1000, 90, tiles).all()
    assert tiling.windows((200, 100), 256) == [(0, 0, 200, 100)]
    with pytest.raises(UserError, match="larger tiles"):
        tiling.windows((20_000, 20_000), 32)


def test_too_large_an_input_is_refused_unless_it_is_tiled(registry, monkeypatch):
    monkeypatch.setattr(runner_module, "MAX_INPUT_PIXELS", 100 * 100)
    image = scene(200, 200, [(10, 10, 16, 16)])
    (refusal,) = run(Spotter(registry), image, Resize(size=None))
    (result,) = run(Spotter(registry), image, Resize(size=None), tile=100)
    assert "--tile" in str(refusal)
    assert result.objects.box.tolist() == [[10, 10, 16, 16]]
