"""Importers of other projects' models. The file itself says which one applies."""

from pathlib import Path

from obj2seq.checkpoints.format import CONFIG, Checkpoint, read_json
from obj2seq.checkpoints.hub import PICKLED_WEIGHTS
from obj2seq.checkpoints.importers import authors, facebook, huggingface
from obj2seq.checkpoints.importers.weight_files import read_weights
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.registry import Registry


def import_model(path: Path, registry: Registry) -> Checkpoint:
    """Read a Hugging Face folder, or a file released with Obj2Seq, DETR or Deformable DETR."""
    if path.name == PICKLED_WEIGHTS:
        path = path.parent
    if path.is_dir():
        if not (path / CONFIG).is_file():
            raise UserError(f"{path}: holds no model, as it has no {CONFIG}. Name a checkpoint or a run.")
        return huggingface.read(path, read_json(path / CONFIG), registry)
    tensors, arguments = read_weights(path)
    for importer in (authors, facebook):
        if any(name.startswith(importer.SIGN) for name in tensors):
            return importer.read(path, tensors, arguments, registry)
    raise UserError(
        f"{path}: not a file of Obj2Seq's authors, of DETR or of Deformable DETR; its first tensor is "
        f"'{next(iter(tensors))}'. For a Hugging Face model, name the folder that has its {CONFIG}."
    )
