"""Starting a run that keeps all that a model knows, and adds the data's classes and fields."""

from typing import Any

from obj2seq.checkpoints import keeping, presets
from obj2seq.checkpoints.format import Checkpoint
from obj2seq.checkpoints.schema_changes import Additions, apart_from, classes_with
from obj2seq.core.branches import BranchedNetwork
from obj2seq.core.config import BranchSettings
from obj2seq.core.network import Network
from obj2seq.data.pixel_ranges import describe_range
from obj2seq.engine.terminal import some
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.objects import BOX
from obj2seq.tasks.resolve import resolve
from obj2seq.tasks.schema import Schema
from obj2seq.training import defaults
from obj2seq.training.capacity import with_raised_limits
from obj2seq.training.data_checks import check_data
from obj2seq.training.drafts import Draft, own_settings
from obj2seq.training.examples import examples_per_class, set_examples
from obj2seq.training.job import Job
from obj2seq.training.recipe import Recipe
from obj2seq.training.retraining import light_settings
from obj2seq.training.sources import data_range

_LARGEST_SECOND_PASS = 0.5  # of the input's sides. A larger one would cost more than a quarter of the model.


def merged_schema(base: Schema, data: Schema, job: Job) -> Schema:
    """The model's classes, fields and tasks, and after them the data's."""
    keys = {key for table in job.sources.train for key in table.columns}
    specs, renamed = apart_from(base, data, keys)
    for name, other in renamed.items():
        job.note(f"The model's field '{name}' stays as it is, so the data's is called '{other}'.")
    return resolve(specs, job.sources.train, job.registry, base)


def _branch_scale(base: Checkpoint, schema: Schema, job: Job, trains_others: bool) -> float:
    """A large model's backbone runs again for the branch, at the size that a preset would choose."""
    stem, own = base.network.members[0], base.resize.size
    asked = job.overrides.values.get("input.size")
    if stem.architecture.imported.foreign or own is None:
        if asked not in (None, own):
            raise UserError("input.size: this model's branches see its own input. Leave the setting out.")
        return 1.0
    if asked:
        return asked / own
    statistics = defaults.DataStatistics.of(job.sources.train, schema)
    if statistics.crowded_size > own:
        return statistics.crowded_size / own
    scale = defaults.input_size(statistics, job.device)["size"] / own
    is_worth_it = scale <= _LARGEST_SECOND_PASS and not keeping.is_light(stem) and not trains_others
    return scale if is_worth_it else 1.0


def _branch_model(stem: Network, settings: dict[str, Any]) -> dict[str, Any]:
    channels = stem.detector.context.backbone_channels
    model = stem.architecture.model_dump() if keeping.is_light(stem) else settings["model"]
    levels = min(model.get("encoder", {}).get("levels", 3), len(channels))
    model = presets.merge(model, {"encoder": {"levels": levels}})
    model["decoder"] = model.get("decoder", {}) | {"class_queries": {}}
    return model | {"backbone": {"kind": "shared", "options": {"channels": list(channels)}}}


def _with_branch(
    base: Checkpoint, schema: Schema, classes: list[str], job: Job
) -> tuple[dict[str, Any], BranchSettings]:
    """The run's settings and the branch. The user's `model.` settings and input size are the branch's."""
    stem, own = base.network.members[0], schema.only(classes)
    settings = presets.read(base.preset) if keeping.is_light(stem) else light_settings()
    settings |= {"model": _branch_model(stem, settings), "input": {}}
    given = job.overrides.over(settings, base.preset)
    given["input"] = {}  # The model's own input must not be raised.
    given = with_raised_limits(given, job.sources.train, own, job.typed, False, job.note)
    recipe = Recipe.model_validate(given)
    architecture = recipe.model
    if architecture.backbone != Recipe.model_validate(settings).model.backbone:
        raise UserError("model.backbone: new classes use the model's own backbone. Leave the setting out.")

    old, known = base.network.schema, set(base.network.schema.names) - set(classes)
    trains_others = any(
        known.intersection(classes_with(schema, name)) for name in schema.fields.keys() - old.fields
    )
    scale = _branch_scale(base, own, job, trains_others)
    is_checked = recipe.train.likeness and own.fields and architecture.decoder.kind == "proposals"
    examples = examples_per_class(len(classes)) if is_checked else 0
    branch = BranchSettings(
        classes=classes,
        earlier_classes=len(old.names),
        scale=scale,
        examples=examples,
        architecture=architecture,
    )
    return given | {"input": base.resize.model_dump()}, branch


def _refuse_changes(job: Job, has_branch: bool) -> None:
    """Settings that would change what the model's own classes give."""
    for key in job.typed:
        is_for_branch = has_branch and (key == "input.size" or key.startswith("model"))
        if key.startswith(("input", "model")) and not is_for_branch and not key.startswith("model.predictor"):
            raise UserError(f"{key}: would change what the model has, which --keep rules out. Leave it out.")


def with_additions(base: Checkpoint, data: Schema, job: Job, is_asked_for: bool) -> Draft:
    """`data` is the schema of the data alone. `is_asked_for` tells whether the user gave `--keep`."""
    old = base.network.schema
    additions = Additions.of(old, data)
    schema = merged_schema(old, data, job)
    classes = [name for name in schema.names if name in {*additions.to_detect, *additions.tags}]
    fields = [name for name in schema.fields if name not in old.fields and name != BOX]
    if not classes and not fields:
        raise UserError(
            "The model has every class and field of the data already, so keeping them all leaves nothing to "
            "train. Leave out --keep and train.freeze to train them further, or add a task."
        )
    if is_asked_for or classes:
        _refuse_changes(job, has_branch=bool(classes))
    check_data(job.sources, schema, job.note)

    if classes:
        given, branch = _with_branch(base, schema, classes, job)
        network = keeping.extend(base.network, schema, branch)
        assert isinstance(network, BranchedNetwork)
        set_examples(network, base.resize, job)
    else:
        given = job.overrides.over(own_settings(base), base.preset)
        settings = [
            own_settings(base) | {"model": own.architecture.model_dump()} for own in base.network.members
        ]
        architectures = [
            Recipe.model_validate(job.overrides.over(own, base.preset)).model for own in settings
        ]
        network = keeping.extend(base.network, schema, None, architectures)

    found, own_range = data_range(job.sources), given["input"].get("pixel_range")
    if found is not None and found != own_range and "input.pixel_range" not in job.typed:
        job.note(
            f"The images have more than 8 bits. The model reads them as before: {describe_range(own_range)}."
        )
    kept = f"the model's {len(old.names):,} classes ({some(old.names)}) and all its fields"
    if Recipe.model_validate(given).input == base.resize:
        job.note(f"Kept exactly: {kept}.")
    else:
        job.note(f"Not trained: {kept}. But the new `input` settings change what they give.")
    job.note(f"Added and trained: {some([*classes, *(f'the field {name}' for name in fields)])}.")
    frozen = [name for name, parameter in network.named_parameters() if not parameter.requires_grad]
    return Draft(network, base.preset, given, frozen, {name: name for name in old.names})
