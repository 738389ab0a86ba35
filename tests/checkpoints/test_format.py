import json
import shutil

import huggingface_hub
import pytest
import torch

from obj2seq.checkpoints import locate
from obj2seq.checkpoints.blank import blank_network
from obj2seq.checkpoints.format import Checkpoint, save
from obj2seq.core.network import Network
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.schema import ModelClass, Schema
from obj2seq.tasks.spec import TaskSpec

PLUGIN = """
from obj2seq.tasks import Kind, hookimpl

class Tone(Kind):
    name = "tone"

@hookimpl
def obj2seq_kinds():
    return [Tone]
"""


@pytest.fixture
def folder(untrained, tmp_path):
    return shutil.copytree(untrained, tmp_path / "model")


def edit_config(folder, **changes):
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))


def with_schema(untrained, registry, name, sequence):
    checkpoint = locate.load(untrained, registry)
    task = TaskSpec(name=name, classes=[name], sequence=sequence, metrics=[])
    schema = Schema([ModelClass(name=name, id=1)], [task], registry)
    return Checkpoint(Network(checkpoint.network.architecture, schema), checkpoint.resize)


def test_loading_and_saving_again_changes_nothing(untrained, registry, tmp_path):
    save(locate.load(untrained, registry), tmp_path)
    for name in ("config.json", "README.md"):
        assert (tmp_path / name).read_bytes() == (untrained / name).read_bytes()
    first, second = (locate.load(path, registry).network.state_dict() for path in (untrained, tmp_path))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_a_blank_network_skips_random_weights_but_has_the_buffers_that_no_file_holds(untrained, registry):
    loaded = locate.load(untrained, registry).network
    state = torch.get_rng_state()
    blank_network(loaded.architecture, loaded.schema)
    after_blank = torch.get_rng_state()
    torch.set_rng_state(state)
    usual = Network(loaded.architecture, loaded.schema)
    assert not torch.equal(torch.get_rng_state(), after_blank)
    for name, buffer in usual.named_buffers():
        assert name in usual.state_dict() or torch.equal(buffer, loaded.get_buffer(name))


@pytest.mark.parametrize("bounds", [(1, 2), (-2, 2), (3, 4)])
def test_a_module_that_draws_until_its_weights_are_in_range_can_be_built_blank(monkeypatch, bounds):
    def build(architecture, schema):
        weight = torch.nn.Parameter(torch.full((1000,), 9.0))
        return torch.nn.init.trunc_normal_(weight, 1.5, 1, *bounds)

    monkeypatch.setattr("obj2seq.checkpoints.blank.network_for", build)
    assert blank_network(None, None).max() <= bounds[1]


def test_a_run_and_a_checkpoints_files_stand_for_the_checkpoint(folder, tmp_path):
    last = folder.rename(tmp_path / "last")
    for source in (tmp_path, last, last / "model.safetensors", last / "config.json"):
        assert locate.locate(source) == last


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("model.safetensors", lambda whole: whole[: len(whole) // 2], "cut short or damaged"),
        ("model.safetensors", lambda whole: whole[:-500] + bytes(500), "checksum"),
        ("config.json", lambda whole: whole[:99], "damaged"),
        ("config.json", lambda whole: b"[]", "damaged"),
    ],
)
def test_a_damaged_file_is_named(folder, registry, name, damage, message):
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(UserError, match=f"{name}: .*{message}"):
        locate.load(folder, registry)


def test_weights_of_another_model_and_a_newer_format_are_refused(folder, registry):
    architecture = json.loads((folder / "config.json").read_text())["architecture"]
    edit_config(folder, architecture=architecture | {"feedforward": 48})
    with pytest.raises(UserError, match="do not fit"):
        locate.load(folder, registry)
    edit_config(folder, format_version=3, novelty=True)
    with pytest.raises(UserError, match=r"version is 3.*Upgrade"):
        locate.load(folder, registry)


def test_a_missing_plugin_is_named_and_never_run(untrained, registry, tmp_path):
    (plugin := tmp_path / "tones.py").write_text(PLUGIN)
    extended = Registry([plugin])
    save(with_schema(untrained, extended, "bell", [{"field": "tone", "kind": "tone"}]), tmp_path)
    assert "tone" in locate.load(tmp_path, extended).network.schema.fields
    with pytest.raises(UserError, match=r"pass `--plugin tones\.py`"):
        locate.load(tmp_path, registry)
    edit_config(tmp_path, plugins=["obj2seq-tones"])
    with pytest.raises(UserError, match="install the package 'obj2seq-tones'"):
        locate.load(tmp_path, registry)


def test_the_card_suits_the_hub_and_names_stay_text(untrained, registry, tmp_path):
    save(with_schema(untrained, registry, "<b>a|b</b>\n[c](d)", [{"field": "box", "kind": "box"}]), tmp_path)
    card = huggingface_hub.ModelCard.load(tmp_path / "README.md")
    assert (card.data.library_name, card.data.pipeline_tag) == ("obj2seq", "object-detection")
    assert not any(markup in card.text for markup in ("<b>", "a|b", "[c]"))


def test_a_hub_id_loads_from_the_cache_and_asks_for_two_files_only(
    untrained, registry, tmp_path, monkeypatch
):
    repository, commit, asked = tmp_path / "models--someone--model", "0" * 40, []
    shutil.copytree(untrained, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    download = huggingface_hub.hf_hub_download

    def from_cache(repository, name, **options):
        asked.append(name)
        return download(repository, name, cache_dir=tmp_path, local_files_only=True, **options)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", from_cache)
    monkeypatch.chdir(tmp_path)
    assert "person" in locate.load("someone/model", registry).network.schema.names
    assert asked == ["config.json", "model.safetensors"]
    with pytest.raises(UserError, match="Hub did not provide"):
        locate.load("someone/other", registry)

    asked.clear()
    (tmp_path / "runs").mkdir()
    for typo in ("runs/mistyped", "weights/model.pth", "a/b/c", "model"):
        with pytest.raises(UserError, match="no such file or folder"):
            locate.load(typo, registry)
    assert asked == []


def test_a_download_that_fails_in_any_way_is_reported(registry, tmp_path, monkeypatch):
    class ProxyError(Exception):
        """Like the HTTP library's, no OSError, and perhaps without a message."""

    def refuse(*arguments, **options):
        raise ProxyError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=r"did not provide it \(ProxyError\)"):
        locate.load("someone/model", registry)
