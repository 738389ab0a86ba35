import pytest

from obj2seq.checkpoints import presets
from obj2seq.tasks.errors import UserError
from obj2seq.training.overrides import Overrides, parse_settings, read_run_file
from obj2seq.training.recipe import Recipe


def recipe(*settings, preset="nano", file=None):
    overrides = Overrides.of({"run.yaml": file or {}, "--set": parse_settings(settings)})
    return Recipe.model_validate(overrides.over(presets.read(preset), preset))


@pytest.mark.parametrize("name", presets.names())
def test_every_preset_is_a_recipe(name):
    assert recipe(preset=name).train.lr > 0


def test_set_overrides_the_run_file_which_overrides_the_preset():
    file = {"train": {"lr": 0.5, "clip": 7, "epochs": 3}, "model.top": 9}
    made = recipe("train.lr=1e-4", "train.betas=[0.5, 0.6]", "tasks=detection, pose", file=file)
    assert (made.train.lr, made.train.clip, made.train.betas, made.model.top) == (1e-4, 7, (0.5, 0.6), 9)
    assert made.tasks == ["detection", "pose"]
    assert made.model.prompts == "random"


def test_a_key_within_a_mapping_leaves_its_neighbours():
    options = recipe("model.backbone.options.stem_width=8").model.backbone.options
    assert options == presets.read("nano")["model"]["backbone"]["options"] | {"stem_width": 8}
    assert recipe("augment.at_least.keypoints.l1=3").augment.at_least == {"keypoints.l1": 3}


def test_minutes_replace_a_presets_epochs():
    train = recipe("train.minutes=5", preset="paper-r50").train
    assert (train.epochs, train.minutes) == (None, 5)


def test_a_larger_size_is_not_capped_by_the_presets_long_side():
    assert recipe("input.size=1600", preset="paper-r50").input.target(1000, 1000) == (1600, 1600)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("lr=1", "Did you mean 'train.lr'"),
        ("train.batchsize=1", "Did you mean 'train.batch_size'"),
        ("batch-size=1", "Did you mean 'train.batch_size'"),
        ("trian.lr=1", "Did you mean 'train.lr'"),
        ("model.queries=1", "Did you mean 'model.decoder.queries'"),
        ("train.schedule=cosin", "Did you mean 'cosine'"),
        ("model=base", "--model base"),
        ("model.backbone.options.in_chans=1", "read as RGB"),
        ("train.lr", "expected KEY=VALUE"),
        ("train.lr=fast", "train.lr: Input should be a valid number"),
        ("train.lr=.nan", "train.lr: Input should be a finite number"),
        ("train.lr.x=1", "train.lr: Input should be"),
        ("train.betas=[1", "not valid YAML"),
    ],
)
def test_mistakes_name_their_source_and_the_nearest_word(setting, message):
    with pytest.raises(UserError, match=f"--set.*{message}"):
        recipe(setting)


def test_a_run_file_saved_on_windows_reads_the_same_and_finds_specs_beside_it(tmp_path):
    (tmp_path / "mine.yaml").write_text("name: mine")
    text = "model: nano\r\ntasks: [detection, mine.yaml]\r\ntrain:\r\n  lr: 0.1\r\n"
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        (tmp_path / "run.yaml").write_bytes(text.encode(encoding))
        expected = {"tasks": ["detection", str(tmp_path / "mine.yaml")], "train": {"lr": 0.1}}
        assert read_run_file(tmp_path / "run.yaml") == ("nano", expected)


def test_options_in_a_run_file_are_pointed_to_the_command(tmp_path):
    (tmp_path / "run.yaml").write_text("data: coco")
    with pytest.raises(UserError, match="as --data"):
        read_run_file(tmp_path / "run.yaml")
