import copy

import pytest
import torch

from obj2seq.checkpoints import locate
from obj2seq.core.fusing import prepare
from obj2seq.inference.batches import as_images


@pytest.mark.parametrize("preset", ["nano", "paper-r50", "detr-r50"])
def test_a_prepared_network_predicts_the_same(preset, random_checkpoint, registry):
    plain = locate.load(random_checkpoint(preset), registry).network
    fast = copy.deepcopy(plain)
    prepare(fast, torch.float32)
    images = as_images([torch.randint(256, (96, 128, 3), dtype=torch.uint8)], torch.device("cpu"))
    with torch.inference_mode():
        found, expected = fast.predict(images), plain.predict(images)
    torch.testing.assert_close(found.labels, expected.labels)
    torch.testing.assert_close(found.objects[0].score, expected.objects[0].score)
    # Near ties may swap places.
    ours, theirs = (
        torch.cat([value.flatten(1) for value in prediction.objects[0].fields.values()], 1)
        for prediction in (found, expected)
    )
    assert (ours[:, None] - theirs).abs().amax(-1).amin(-1).max() < 0.01
