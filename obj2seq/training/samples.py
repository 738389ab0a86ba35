"""The samples that a network learns from, at the size at which it is trained."""

from obj2seq.checkpoints.freezing import fields_in_training
from obj2seq.core.branches import MULTIPLE
from obj2seq.core.network import Network
from obj2seq.data.samples import TrainingData
from obj2seq.data.unlabelled import Unlabelled
from obj2seq.tasks.resize import Resize
from obj2seq.training.recipe import Recipe
from obj2seq.training.setup import setup_of
from obj2seq.training.sources import Sources


def scaled_input(resize: Resize, scale: float) -> Resize:
    """The input as a branch with this `scale` sees it."""
    if scale == 1 or resize.size is None:
        return resize
    return resize.with_size(round(resize.size * scale)).model_copy(update={"multiple": MULTIPLE})


def training_data(network: Network, sources: Sources, recipe: Recipe, seed: int) -> TrainingData:
    """The samples that a network learns from. `sources` must be spelled as its classes are."""
    schema, settings = network.schema, recipe.train
    familiar = setup_of(network).familiar
    unlabelled = Unlabelled.of(
        settings.unlabelled, sources.train, sources.weights, schema.names, familiar, settings.batch_size
    )
    resize = scaled_input(recipe.input, network.sample_scale)
    return TrainingData(
        sources.train,
        sources.weights,
        schema,
        resize,
        recipe.augment,
        seed,
        unlabelled,
        settings.teacher_weight,
        fields_in_training(network),
    )
