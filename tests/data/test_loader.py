import multiprocessing
import os
import signal
from collections import Counter
from itertools import islice
from pathlib import Path

import pytest
import torch

from obj2seq.data import samples
from obj2seq.data.augment import Augment
from obj2seq.data.loaders import epoch_loader
from obj2seq.data.loaders import step_batches as batches
from obj2seq.data.samples import TrainingData
from obj2seq.data.stream import Stream
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.resize import Resize
from tests.data.painted import painted_table, schema_for


@pytest.fixture
def table(tmp_path):
    images = [{"objects": [("red", (n, 4, 30 + n, 40))]} for n in range(8)]
    return painted_table(tmp_path, [*images, {"size": (640, 480), "name": "large.jpg"}])


@pytest.fixture
def make(table, registry):
    schema = schema_for(registry, [table])
    return lambda seed=0: TrainingData([table], [1], schema, Resize(size=48), Augment(), seed)


def contents(parts):
    pixels = torch.cat([part.images.pixels for part in parts])
    return pixels.numpy().tobytes(), torch.cat([part.targets.objects.box for part in parts]).tolist()


def test_an_epoch_shows_every_image_once_in_a_new_order():
    stream = Stream([30, 20], [1, 1], seed=0)
    first, second = ([stream[index] for index in range(start, start + 50)] for start in (0, 50))
    assert len(stream) == len(set(first)) == len(set(second)) == 50
    assert first != second
    assert Stream([30, 20], [1, 1], seed=0)[77] == second[27]
    assert [Stream([30, 20], [1, 1], seed=-1)[index] for index in range(50)] != first


def test_weights_say_how_often_an_image_comes():
    stream = Stream([30, 10, 0], [1, 3, 1], seed=0)
    seen = Counter(stream[index] for index in range(3 * len(stream)))
    assert {(table, count) for (table, _), count in seen.items()} == {(0, 2), (1, 6)}
    for weight in (0, -1, float("nan"), float("inf")):
        with pytest.raises(UserError, match="weights must be positive"):
            Stream([1, 1], [1, weight], seed=0)


@pytest.mark.parametrize(("size", "world", "accumulation"), [(8, 2, 2), (7, 2, 3), (5, 3, 4), (3, 1, 8)])
def test_processes_and_accumulation_only_divide_the_global_batch(make, size, world, accumulation):
    whole = next(islice(batches(make(), size), 2, None))
    shares = [next(batches(make(), size, 2, rank, world, accumulation)) for rank in range(world)]
    parts = [part for share in shares for part in share]
    assert len({len(share) for share in shares}) == 1
    assert all(part.names for part in parts)
    assert contents(parts) == contents(whole)


def test_a_batch_smaller_than_the_number_of_processes_is_refused(make):
    with pytest.raises(UserError, match="raise it to 4"):
        batches(make(), 3, world_size=4)


def test_samples_depend_on_the_seed_but_not_on_workers_or_the_cache(make, monkeypatch):
    def run(data, workers=0):
        return [contents(step) for step in islice(batches(data, 6, workers=workers, late=lambda s: s > 1), 4)]

    state = torch.get_rng_state()
    expected = run(make())
    assert run(make(), workers=1) == expected
    assert run(make(seed=1)) != expected
    assert contents([make().batch(range(18, 24), late=True)]) == expected[3]
    monkeypatch.setattr(samples, "CACHE_BYTES", 0)
    assert run(make()) == expected
    assert torch.equal(torch.get_rng_state(), state)


def test_a_set_is_cached_only_if_every_reader_can_keep_all_of_it(make, table, monkeypatch):
    monkeypatch.setattr(samples, "CACHE_BYTES", 150_000)  # Far less than the large image before it is shrunk.
    alone, shared = make(), make()
    shared.share_cache(2)
    expected = contents([alone.batch(range(9))])
    assert contents([shared.batch(range(9))]) == expected
    for image in range(len(table)):
        Path(table.paths[image]).unlink()
    assert contents([alone.batch(range(9))]) == expected
    with pytest.raises(UserError, match="no such file"):
        shared.sample(0)


def test_a_damaged_image_is_named_once_and_training_goes_on(make, table, caplog):
    Path(table.paths[3]).write_bytes(b"damaged")
    (batch,) = next(batches(make(), 18))
    assert len(batch.names) == 18 and not any(table.paths[3] in name for name in batch.names)
    assert caplog.text.count("3.png: not an image") == 1


def test_a_worker_stops_at_too_many_damaged_images_without_a_traceback(make, table):
    for image in (1, 5):
        Path(table.paths[image]).write_bytes(b"damaged")
    with pytest.raises(UserError, match=r"^\S+[15]\.png: not an image.*2 of the 9 training images"):
        next(batches(make(), 9, workers=1))


def test_batches_take_the_pipe_where_shared_memory_is_full(make, monkeypatch):
    def full(tensor):
        raise RuntimeError("unable to allocate shared memory(shm) for file </torch_1>: No space left")

    expected = contents(next(batches(make(), 4)))
    monkeypatch.setattr(torch.Tensor, "share_memory_", full)
    (batch,) = next(batches(make(), 4, workers=1))
    assert contents([batch]) == expected
    assert not batch.images.pixels.is_shared() and not batch.targets.present.is_shared()


def test_spawned_workers_give_the_same_samples(make, monkeypatch):
    monkeypatch.setattr("obj2seq.data.loaders.start_method", lambda: "spawn")
    assert contents(next(batches(make(), 4, workers=1))) == contents(next(batches(make(), 4)))


@pytest.mark.parametrize("workers", [0, 1])
def test_each_pass_of_an_epoch_loader_gives_the_next_epoch_of_a_run(make, workers):
    loader = epoch_loader(make(), 4, workers)
    assert len(loader) == 3
    for epoch in range(2):
        assert contents(list(loader)) == contents([make().batch(range(9 * epoch, 9 * epoch + 9))])


def test_padding_to_a_multiple_leaves_few_shapes(table, registry):
    def shapes(multiple):
        augment = Augment(
            style="paper", sizes=range(30, 60), crop_sizes=[40], crop=(20, 40), pad_multiple=multiple
        )
        data = TrainingData([table], [1], schema_for(registry, [table]), Resize(max_size=96), augment, 0)
        return {data.batch([index, index + 1]).images.pixels.shape[2:] for index in range(0, 60, 2)}

    assert len(shapes(1)) > 20
    assert shapes(48) <= {(48, 48), (48, 96), (96, 48), (96, 96)}


@pytest.mark.skipif(not hasattr(signal, "sigwaitinfo"), reason="needs to know who sent a signal")
def test_workers_outlive_a_signal_to_the_whole_job(make):
    before = set(multiprocessing.active_children())
    steps = batches(make(), 2, workers=1)
    next(steps)
    (worker,) = set(multiprocessing.active_children()) - before
    for number in (signal.SIGINT, signal.SIGTERM):
        sender = multiprocessing.get_context("fork").Process(target=os.kill, args=(worker.pid, number))
        sender.start()
        sender.join()
    assert len(list(islice(steps, 8))) == 8
    worker.terminate()
    worker.join(30)
    assert worker.exitcode == 0


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_batches_are_pinned_and_stay_channels_last(make):
    (batch,) = next(batches(make(), 4, workers=1, pin=True))
    assert batch.images.pixels.is_pinned() and batch.targets.present.is_pinned()
    assert batch.images.pixels.is_contiguous(memory_format=torch.channels_last)
