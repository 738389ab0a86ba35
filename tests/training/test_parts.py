import pytest

from obj2seq.tasks.errors import UserError
from obj2seq.training.recipe import Training
from obj2seq.training.schedule import Progress, Schedule, lr_factor
from obj2seq.training.sources import split_weight


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("data", ("data", 1)),
        ("data:0.5", ("data", 0.5)),
        ("scenes:2", ("scenes", 2)),
        (r"C:\data", (r"C:\data", 1)),
        (r"C:\data:3", (r"C:\data", 3)),
        ("D:2017", ("D:2017", 1)),
        ("a:b/c", ("a:b/c", 1)),
    ],
)
def test_weights_of_data(typed, expected):
    assert split_weight(typed) == expected


def test_a_folder_with_a_colon_has_no_weight_and_a_bad_weight_is_named(tmp_path):
    (folder := tmp_path / "10:30").mkdir()
    assert split_weight(str(folder)) == (str(folder), 1)
    for typed in ("data:0", "data:-1", "data:0,5"):
        with pytest.raises(UserError, match="a number above 0"):
            split_weight(typed)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("cosine", [0.5, 1, 0.8536, 0.5, 0]),
        ("linear", [0.5, 1, 0.75, 0.5, 0]),
        ("step", [0.5, 1, 1, 0.1, 0.1]),
        ("constant", [0.5, 1, 1, 1, 1]),
    ],
)
def test_learning_rates(schedule, expected):
    settings = Training(lr=1, warmup=0.2, schedule=schedule, final_lr_factor=0, drop_at=0.5)
    rates = [lr_factor(settings, share) for share in (0.1, 0.2, 0.4, 0.6, 1)]
    assert rates == pytest.approx(expected, abs=1e-4)


def test_saves_come_by_epoch_and_by_time_but_not_after_every_tiny_epoch():
    schedule = Schedule(Training(epochs=9, batch_size=4), samples=8, saving_cost=1)
    assert not schedule.save_is_due(Progress(step=2, seconds=3))
    assert schedule.save_is_due(Progress(step=2, seconds=60))
    assert not schedule.save_is_due(Progress(step=3, seconds=60))
    assert schedule.save_is_due(Progress(step=3, seconds=300))
