"""The head that predicts a mask's bitmap from the features under its box."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor, nn

from obj2seq.plugins.detection import RegionFeatures
from obj2seq.plugins.masks import patches
from obj2seq.tasks import Estimate, Frame, Head, HeadSizes, View


class MaskExtras(NamedTuple):
    """What a head of masks leaves for the losses."""

    logits: Tensor  # [..., side * side], of the bitmap's cells


class MaskHead(Head):
    """The token gives four embeddings; their products with a cell's features are the cell's four quarters."""

    def __init__(self, sizes: HeadSizes, side: int, region: Callable[[Frame], Tensor]) -> None:
        super().__init__()
        self.region = region
        self.features = RegionFeatures(sizes, side // 2)
        self.embedding = nn.Linear(sizes.width, 4 * self.features.channels)

    def forward(self, tokens: Tensor, view: View, previous: Estimate | None) -> Estimate:
        region, side, channels = self.region(view.frame), self.features.side, self.features.channels
        embedding = self.embedding(tokens[:, 0]).unflatten(1, (channels, 4)) * channels**-0.5
        quarters = (self.features(tokens, view, region) @ embedding).float()
        logits = quarters.unflatten(2, (2, 2)).unflatten(1, (side, side)).transpose(2, 3).flatten(1)
        return Estimate(patches.over_box(region, logits.sigmoid()), extras=MaskExtras(logits))
