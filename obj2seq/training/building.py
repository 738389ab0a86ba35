"""From a preset or a trained model, the data and the user's settings to a network that is ready to train."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from obj2seq.checkpoints import locate, presets, prompts, transfer
from obj2seq.checkpoints.format import Checkpoint
from obj2seq.checkpoints.freezing import freeze_parts
from obj2seq.checkpoints.schema_changes import Additions
from obj2seq.core.network import Network
from obj2seq.data.pixel_ranges import describe_range
from obj2seq.data.split_checks import occurring_classes
from obj2seq.engine.terminal import some
from obj2seq.tasks.errors import UserError, unknown
from obj2seq.tasks.names import match_names
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.resolve import resolve
from obj2seq.tasks.schema import Schema
from obj2seq.tasks.spec import DEFAULT_TASKS, TaskSpec
from obj2seq.training.additions import with_additions
from obj2seq.training.capacity import with_raised_limits
from obj2seq.training.data_checks import check_data
from obj2seq.training.drafts import Draft, own_settings, with_recipe, with_setup
from obj2seq.training.job import Job, Note
from obj2seq.training.overrides import Overrides
from obj2seq.training.recipe import Recipe
from obj2seq.training.retraining import retrained
from obj2seq.training.sources import Sources, data_range
from obj2seq.training.trainable_tasks import trainable_specs, with_known_tasks


def _trained_model(model: str, registry: Registry) -> Checkpoint | None:
    """None if `model` is a preset."""
    if model in presets.names():
        return None
    if Path(model).name == model and not Path(model).exists():
        raise UserError(
            f"--model: no such file or folder, and an {unknown('preset', model, presets.names())}"
        )
    return locate.load(model, registry)


def _data_schema(recipe: Recipe, job: Job, known: Sequence[TaskSpec] = ()) -> Schema:
    """The classes and the fields of the data alone. `known` are the tasks of the model that is trained."""
    sources, registry = job.sources, job.registry
    specs = [registry.spec(recipe.specs.get(name, name)) for name in recipe.tasks or DEFAULT_TASKS]
    if not recipe.tasks:
        specs = with_known_tasks(specs, known, sources, registry)
    specs = trainable_specs(specs, bool(recipe.tasks), sources, registry, job.note)
    return resolve(specs, sources.train, registry)


def _with_pixel_range(job: Job) -> Job:
    """The job with the range of its images among its settings, if they have more than 8 bits."""
    if "input.pixel_range" in job.typed or (found := data_range(job.sources)) is None:
        return job
    job.note(f"The images have more than 8 bits, and {describe_range(found)}. See input.pixel_range.")
    values = job.overrides.values | {"input.pixel_range": found}
    return replace(job, overrides=replace(job.overrides, values=values))


def _from_preset(preset: str, job: Job, keep: bool) -> Network:
    recipe = Recipe.model_validate(job.overrides.over(presets.read(preset), preset))
    if keep:
        raise UserError(
            f"--keep: applies to a trained model, and '{preset}' is a preset. Name one with --model."
        )
    if recipe.train.freeze not in ("auto", "nothing"):
        raise UserError(
            f"train.freeze: applies to a trained model, and '{preset}' is a preset. "
            "To keep a pretrained backbone's first stages as they are, set model.backbone.frozen_stages."
        )
    job = replace(job, sources=job.sources.spelled_as([], job.note))
    schema = _data_schema(recipe, job)
    check_data(job.sources, schema, job.note)
    job = _with_pixel_range(job)
    given = job.overrides.over(presets.read(preset), preset)
    given = with_raised_limits(given, job.sources.train, schema, job.typed, False, job.note)
    network = Network(Recipe.model_validate(given).model, schema, pretrained=True)
    prompts.initialise(network)
    return with_recipe(Draft(network, preset, given), None, job)


def _only_adds(additions: Additions) -> bool:
    """Whether the data has something new, none of which needs a weight of the model to change."""
    return bool(additions.fields or additions.tags) and not additions.to_detect and not additions.clashing


def _without_unseen(schema: Schema, old: Schema, job: Job) -> Schema:
    """A class of the model that the training images never show could only be trained away."""
    shown, known = occurring_classes(job.sources.train), match_names(schema.names, old.names)
    unseen = [name for name in known if name not in shown]
    if unseen:
        job.note(
            f"The data names these of the model's classes, but has no example to train on: {some(unseen)}."
        )
    return schema.only([name for name in schema.names if name not in unseen])


def _from_trained(base: Checkpoint, job: Job, keep: bool) -> Network:
    old, note = base.network.schema, job.note
    # A published recipe's specs describe its own classes, such as COCO's 17 points.
    settings = own_settings(base)
    if keep:
        settings.pop("specs", None)
    recipe = Recipe.model_validate(job.overrides.over(settings, base.preset))
    freeze, head = recipe.train.freeze, recipe.train.head
    if keep and (freeze not in ("auto", "old") or head != "auto"):
        key = "train.freeze" if head == "auto" else "train.head"
        raise UserError(f"{key}: with --keep, all that the model has stays as it is. Leave one of them out.")
    sources = job.sources.after(base.trained_on, base.held_out, note)

    # Where classes are kept they keep the model's spelling, and otherwise they take the data's.
    # So the notes of this first look at the data are held back until it is clear that classes are kept.
    remarks: list[str] = []
    keeping_job = replace(job, sources=sources.spelled_as(old.names, remarks.append), note=remarks.append)
    data = _data_schema(recipe, keeping_job)
    shown = occurring_classes(keeping_job.sources.train)
    data = data.only([name for name in data.names if name in shown])
    additions = Additions.of(old, data)
    if freeze == "old" and additions.to_detect and not keep:
        raise UserError(
            "train.freeze: 'old' keeps the detector as it is, so it could not learn the new class "
            f"'{additions.to_detect[0]}'. Give --keep, which adds a branch for it."
        )
    if keep or freeze == "old" or (freeze == head == "auto" and _only_adds(additions)):
        for remark in remarks:
            note(remark)
        job = replace(keeping_job, note=note)
        return with_recipe(with_additions(base, data, job, keep), base, job)

    job = replace(job, sources=sources.spelled_as([], note))
    schema = _without_unseen(_data_schema(recipe, job, old.tasks), old, job)
    check_data(job.sources, schema, note)
    return retrained(base, schema, job if freeze == "detector" else _with_pixel_range(job))


def _as_it_is(base: Checkpoint, overrides: Overrides) -> Network:
    """A trained model with its own classes. Of one with branches, only the last is trained."""
    given: dict[str, Any] = overrides.over(own_settings(base), base.preset)
    recipe, network = Recipe.model_validate(given), base.network
    origins = {name: name for name in network.schema.names}
    if len(network.members) > 1:
        if recipe.model != network.architecture or recipe.train.freeze != "auto":
            raise UserError("settings: of a model with branches, only the last is trained, and as it is.")
        for member in network.members[:-1]:
            member.requires_grad_(False)
        inherited = list(network.state_dict())
    else:
        network, inherited = transfer.adapt(network, network.schema, origins, recipe.model)
        freeze_parts(network, recipe.train.freeze, [], inherited)
    return with_setup(Draft(network, base.preset, given, inherited, origins), base, list(overrides.values))


def build_network(
    model: str,
    overrides: Overrides,
    sources: Sources | None,
    registry: Registry,
    device: torch.device,
    processes: int,
    note: Note,
    keep: bool = False,
) -> Network:
    """A network on the CPU, with its `Setup` for these devices. Only a trained model can do without data."""
    base = _trained_model(model, registry)
    if sources is None:
        if base is None or keep or "tasks" in overrides.values:
            raise UserError(
                "Give `data`: the classes and the fields of a new model or task are read from it."
            )
        return _as_it_is(base, overrides)
    job = Job(overrides, sources, registry, device, processes, note)
    return _from_preset(model, job, keep) if base is None else _from_trained(base, job, keep)
