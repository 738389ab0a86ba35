"""Fetching a model from the Hugging Face Hub, or from its cache on this machine."""

from pathlib import Path

from obj2seq.checkpoints.format import CONFIG, WEIGHTS, is_ours

PICKLED_WEIGHTS = "pytorch_model.bin"
PREPROCESSOR = "preprocessor_config.json"


def _fetch_if_it_exists(repository: str, name: str, commit: str) -> bool:
    """False only if the Hub says, or once said, that there is no such file. An outage raises."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    # The cache gives a path for a file that it has, a marker for one known to be absent, and otherwise None.
    cached = try_to_load_from_cache(repository, name, revision=commit)
    if cached is not None:
        return isinstance(cached, str)
    try:
        hf_hub_download(repository, name, revision=commit)
    except errors.LocalEntryNotFoundError as error:  # A subclass of the next, but it means an outage.
        raise ConnectionError(f"{name} is not in the cache, and the Hub cannot be reached for it") from error
    except errors.EntryNotFoundError:
        return False
    return True


def download(repository: str) -> Path:
    """The folder in the cache that holds all of a model's files. It raises rather than give only some."""
    from huggingface_hub import hf_hub_download

    folder = Path(hf_hub_download(repository, CONFIG)).parent
    commit = folder.name  # So that the other files are those that belong to this config.
    if is_ours(folder):
        hf_hub_download(repository, WEIGHTS, revision=commit)
        return folder
    if not _fetch_if_it_exists(repository, WEIGHTS, commit):
        hf_hub_download(repository, PICKLED_WEIGHTS, revision=commit)
    _fetch_if_it_exists(repository, PREPROCESSOR, commit)
    return folder
