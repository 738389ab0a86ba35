"""From what a user calls a model to its checkpoint."""

import re
from pathlib import Path

from obj2seq.checkpoints import hub, presets
from obj2seq.checkpoints.format import CONFIG, LAST, WEIGHTS, Checkpoint, is_ours, read
from obj2seq.engine.terminal import note
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.registry import Registry

RUN = "run.json"
"""The file that makes a folder a run."""

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILE_ENDINGS = (".pt", ".pth", ".bin", ".ckpt", ".safetensors", ".json", ".onnx")
_WHAT_A_MODEL_IS = "A model is a run folder, a checkpoint folder or file, or a Hugging Face id (owner/name)."


def is_hub_id(path: Path) -> bool:
    """A mistyped path is not sent to the hub where we can tell it from an id."""
    looks_like_one = _HUB_ID.fullmatch(path.as_posix()) and path.suffix not in _FILE_ENDINGS
    return bool(looks_like_one) and not path.parent.is_dir()


def folder_before_preset(model: str, out: Path | None = None) -> str:
    """`model`, but as a path if a trained model here has that preset's name. A run's own `out` is no such."""
    path = Path(model)
    if model not in presets.names() or not ((path / RUN).is_file() or (path / WEIGHTS).is_file()):
        return model
    if out and out.resolve() == path.resolve():
        return model
    note(f"'{model}' is the trained model in ./{model}. To get the preset of that name, rename the folder.")
    return f"./{model}"


def _download(repository: str) -> Path:
    try:
        return hub.download(repository)
    except Exception as error:  # A proxy's refusal or a lost connection comes as the HTTP library's error.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UserError(
            f"{repository}: no such file or folder, and the Hugging Face Hub did not provide it "
            f"({reason}). {_WHAT_A_MODEL_IS}"
        ) from error


def _refuse_broken_links(folder: Path) -> None:
    """A folder of the Hub's cache holds links, which a copy or a clean-up can break."""
    for name in (CONFIG, WEIGHTS, hub.PREPROCESSOR):
        if (folder / name).is_symlink() and not (folder / name).exists():
            raise UserError(
                f"{folder / name}: links to a file that is gone. Copy or download the model again."
            )


def locate(source: str | Path) -> Path:
    """The local folder or file that holds a model."""
    path = Path(source).expanduser()
    if not path.exists():
        if not is_hub_id(path):
            raise UserError(f"{source}: no such file or folder. {_WHAT_A_MODEL_IS}")
        return _download(path.as_posix())
    if path.name in (CONFIG, WEIGHTS) and path.is_file():
        return path.parent
    if (path / LAST / CONFIG).is_file() and not (path / CONFIG).exists():
        return path / LAST
    if (path / RUN).is_file():
        raise UserError(f"{source}: this run has saved no checkpoint yet. Repeat its command to train it.")
    return path


def load(source: str | Path, registry: Registry) -> Checkpoint:
    """Load a run folder, a checkpoint, a foreign file or folder, or a Hugging Face id."""
    path = locate(source)
    _refuse_broken_links(path)
    if is_ours(path):
        return read(path, registry)
    from obj2seq.checkpoints.importers import import_model

    checkpoint = import_model(path, registry)
    if path.is_dir() and not (path / hub.PREPROCESSOR).exists():
        note(
            f"{source} has no {hub.PREPROCESSOR}, so images are resized and normalised as for the published "
            "DETR. If this model was trained otherwise, save its image processor into its folder."
        )
    return checkpoint
