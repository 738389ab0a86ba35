"""Starting a run that turns a trained model into one of the data's classes and fields only."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from obj2seq.checkpoints import keeping, presets, prompts, transfer
from obj2seq.checkpoints.format import Checkpoint
from obj2seq.checkpoints.freezing import freeze_parts
from obj2seq.checkpoints.importers.published import FINE_TUNE
from obj2seq.checkpoints.schema_changes import classes_with
from obj2seq.core.network import Network
from obj2seq.engine.terminal import some
from obj2seq.tasks.errors import UserError
from obj2seq.tasks.names import describe_matches, match_names
from obj2seq.tasks.objects import BOX
from obj2seq.tasks.schema import Schema
from obj2seq.training.capacity import with_raised_limits
from obj2seq.training.drafts import Draft, own_settings, with_recipe
from obj2seq.training.head_comparison import FEWEST_IMAGES, HEAD_START, HeadComparison
from obj2seq.training.job import Job
from obj2seq.training.recipe import Recipe
from obj2seq.training.samples import scaled_input
from obj2seq.training.setup import setup_of

_LIGHT = "small"
_WHOLE_BACKBONE = 5  # stages, counting the stem
_NEW_HEAD = "A new, light head is trained on the model's frozen backbone (see train.head)"


def light_settings() -> dict[str, Any]:
    """For a new head on a trained backbone. It needs no download."""
    return presets.merge(presets.read(_LIGHT), {"model": {"prompts": "random"}})


def best_member(base: Checkpoint, names: Sequence[str]) -> Checkpoint:
    """Of a model with branches, the member that has the most of these classes, as a model of its own."""
    members = base.network.members
    shared = [len(match_names(names, member.schema.names)) for member in members]
    position = shared.index(max(shared))
    if position == 0 or members[0].architecture.imported.foreign:
        return replace(base, network=members[0])
    resize = scaled_input(base.resize, base.network.architecture.branches[position - 1].scale)
    preset = base.preset if keeping.is_light(members[0]) else _LIGHT
    return replace(base, network=keeping.standing_alone(base.network, position), resize=resize, preset=preset)


def own_head(base: Checkpoint, schema: Schema, origins: transfer.Origins, job: Job) -> Draft:
    """The model's own network, with the rows of the classes that are left."""
    settings = own_settings(base)
    queries = base.network.architecture.decoder.class_queries
    settings["model"]["decoder"]["class_queries"] = {
        n: queries[old] for n, old in origins.items() if old in queries
    }
    given = job.overrides.over(settings, base.preset)
    given = with_raised_limits(given, job.sources.train, schema, job.typed, True, job.note)
    recipe = Recipe.model_validate(given)
    network, inherited = transfer.adapt(base.network, schema, origins, recipe.model)
    detected = set(classes_with(base.network.schema, BOX))
    new = [name for name in classes_with(schema, BOX) if origins.get(name) not in detected]
    freeze_parts(network, recipe.train.freeze, new)
    return Draft(network, base.preset, given, inherited, origins)


def new_head(base: Checkpoint, schema: Schema, job: Job) -> Draft:
    """`small`'s neck and decoder on the model's frozen backbone, at a size that suits the data."""
    backbone = base.network.architecture.backbone.model_dump()
    if job.overrides.values.get("train.freeze") != "nothing":
        backbone["frozen_stages"] = _WHOLE_BACKBONE
    settings = light_settings()
    settings["model"]["backbone"] = backbone
    settings["input"]["pixel_range"] = base.resize.pixel_range
    given = job.overrides.over(settings, _LIGHT)
    given = with_raised_limits(given, job.sources.train, schema, job.typed, False, job.note)
    network = Network(Recipe.model_validate(given).model, schema)
    weights, own = keeping.backbone_weights(base.network), network.state_dict()
    for name, tensor in weights.items():
        if name not in own or own[name].shape != tensor.shape:
            raise transfer.no_place(name)
    network.load_state_dict(weights, strict=False)
    prompts.initialise(network)
    return Draft(network, _LIGHT, given, list(weights))


def _head(base: Checkpoint, schema: Schema, job: Job) -> str:
    """`own`, `new`, or `auto` where only a look at the data can tell."""
    settings = Recipe.model_validate(job.overrides.over(own_settings(base), base.preset)).train
    is_foreign = base.network.architecture.imported.foreign is not None
    if settings.head == "new" and is_foreign:
        raise UserError("train.head: this model's backbone cannot run without its own head. Leave it out.")
    if settings.head != "auto":
        return settings.head
    is_slow = job.device.type == "cpu" and base.preset == FINE_TUNE and not keeping.is_light(base.network)
    is_left_open = settings.freeze == "auto" and not any(key.startswith("model") for key in job.typed)
    return "auto" if is_slow and is_left_open and schema.fields and not is_foreign else "own"


def _own_head_on_a_cpu(base: Checkpoint, schema: Schema, origins: transfer.Origins, job: Job) -> Network:
    """A CPU gives a large model few steps, on crops. They would harm all but its classifier."""
    values = job.overrides.values | {"train.freeze": "queries"}
    job = replace(job, overrides=replace(job.overrides, values=values))
    return with_recipe(own_head(base, schema, origins, job), base, job)


def _better_head(base: Checkpoint, schema: Schema, matches: dict[str, str], job: Job) -> Network:
    if sum(map(len, job.sources.train)) < FEWEST_IMAGES:
        if len(matches) == len(schema.names):
            return _own_head_on_a_cpu(base, schema, matches, job)
        job.note(f"{_NEW_HEAD}, since there are new classes.")
        return with_recipe(new_head(base, schema, job), base, job)

    comparison = HeadComparison(schema, job, job.overrides.values.get("train.minutes"))
    resize = Recipe.model_validate(job.overrides.over(own_settings(base), base.preset)).input
    own = comparison.try_own_head(replace(base, resize=resize), matches)
    said = f"On {len(own.images)} training images the model's own head scores {own.precision:.0f} AP"
    network = with_recipe(new_head(base, schema, job), base, job)
    if own.is_hopeless:
        job.note(f"{said}. {_NEW_HEAD}.")
        return network
    precision = comparison.try_new_head(network, own.images)
    said += f", and a new one {precision:.0f} after its first steps"
    if HEAD_START * precision > own.precision:
        job.note(f"{said}. {_NEW_HEAD}.")
        return network
    found = [f"'{name}' starts as its '{old}'" for name, old in own.origins.items() if name not in matches]
    job.note(f"{said}. It goes on with its own{': ' * bool(found)}{some(found, 20) if found else ''}.")
    if unfound := [name for name in classes_with(schema, BOX) if name not in own.origins]:
        job.note(f"That head was not seen to find {some(unfound)}. If they score badly, set train.head=new.")
    return _own_head_on_a_cpu(base, schema, own.origins, job)


def _say_what_goes(old: Schema, new: Schema, matches: transfer.Origins, job: Job) -> None:
    if respelled := {name: other for name, other in matches.items() if name != other}:
        job.note(describe_matches(respelled))
    job.note(f"Trained and scored: the data's classes ({some(new.names)}); {len(matches):,} were known.")
    classes = [name for name in old.names if name not in matches.values()]
    lost = [f"{len(classes):,} of the model's classes ({some(classes)})"] if classes else []
    lost += [f"the field {name}" for name in old.fields if name not in new.fields]
    for name in (name for name in old.fields if name in new.fields):
        had, has = set(classes_with(old, name)), set(classes_with(new, name))
        if losing := [own for own, other in matches.items() if other in had and own not in has]:
            lost.append(f"the field {name} of {some(losing)}")
    if lost:
        job.note(f"Dropped, since the data or --tasks lacks them: {', '.join(lost)}. --keep would keep them.")


def retrained(base: Checkpoint, schema: Schema, job: Job) -> Network:
    """A network for `schema`, the data's, that starts from `base`."""
    _say_what_goes(base.network.schema, schema, match_names(schema.names, base.network.schema.names), job)
    base = best_member(base, schema.names)
    matches = match_names(schema.names, base.network.schema.names)
    head = _head(base, schema, job)
    if head == "auto":
        started = time.monotonic()
        network = _better_head(base, schema, matches, job)
        setup_of(network).seconds = time.monotonic() - started
        return network
    draft = own_head(base, schema, matches, job) if head == "own" else new_head(base, schema, job)
    return with_recipe(draft, base, job)
