import json

import huggingface_hub
import pytest
from huggingface_hub import constants, errors

from obj2seq.checkpoints import hub, locate
from obj2seq.tasks.errors import UserError

COMMIT = "a" * 40
WEIGHTS = "model.safetensors"


@pytest.fixture
def cached(tmp_path, monkeypatch):
    """Fills the cache of a machine that cannot reach the Hub, with files and with known absences."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.chdir(tmp_path)

    def fill(present, absent=()):
        repository = tmp_path / "models--someone--detr"
        snapshot = repository / "snapshots" / COMMIT
        files = {
            repository / "refs/main": COMMIT,
            snapshot / "config.json": json.dumps({"model_type": "detr"}),
        }
        files |= {snapshot / name: "{}" for name in present}
        files |= {repository / ".no_exist" / COMMIT / name: "" for name in absent}
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content)
        return snapshot

    return fill


@pytest.mark.parametrize(
    ("present", "unknown"),
    [([WEIGHTS], hub.PREPROCESSOR), ([hub.PICKLED_WEIGHTS, hub.PREPROCESSOR], WEIGHTS)],
)
def test_a_file_that_cannot_be_fetched_is_not_taken_for_absent(cached, present, unknown):
    cached(present)
    with pytest.raises(UserError, match=f"{unknown} is not in the cache"):
        locate.locate("someone/detr")


@pytest.mark.parametrize(
    ("present", "absent"),
    [([WEIGHTS, hub.PREPROCESSOR], []), ([hub.PICKLED_WEIGHTS], [WEIGHTS, hub.PREPROCESSOR])],
)
def test_a_complete_cache_needs_no_hub(cached, present, absent):
    snapshot = cached(present, absent)
    assert locate.locate("someone/detr") == snapshot


def test_a_file_that_the_hub_says_is_absent_is_done_without(cached, monkeypatch):
    snapshot = cached([WEIGHTS])

    def answer(repository, name, **options):
        if not (snapshot / name).exists():
            raise errors.EntryNotFoundError(name)
        return snapshot / name

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", answer)
    assert locate.locate("someone/detr") == snapshot


def test_a_broken_link_is_not_taken_for_an_absent_file(cached, registry):
    snapshot = cached([WEIGHTS])
    (snapshot / hub.PREPROCESSOR).symlink_to("../../blobs/gone")
    with pytest.raises(UserError, match="links to a file that is gone"):
        locate.load(snapshot, registry)
