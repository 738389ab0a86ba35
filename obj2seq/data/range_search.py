"""Finding the pixel range of a data set whose images have more than 8 bits."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from random import Random

import numpy as np

from obj2seq.data import pixel_ranges
from obj2seq.data.images import ImageError, open_image_file
from obj2seq.tasks.resize import PixelRange

_RANGE_SAMPLE = 100  # images
_RANGE_SAMPLE_VALUES = 10**9  # Fewer images are enough when they are huge.


def find_range(paths: Sequence[str] | Sequence[Path]) -> PixelRange:
    """The `pixel_range` that suits these images, from a fixed sample of them. None if all have 8 bits."""
    extents, values_read = [], 0
    for position in Random(0).sample(range(len(paths)), min(len(paths), _RANGE_SAMPLE)):
        # Unreadable images are named by `read_header`.
        with suppress(ImageError), open_image_file(paths[position]) as opened:
            deep = opened.deep_bands()
            if deep and deep.colour.dtype != np.uint8:
                extents.append(pixel_ranges.measure(deep.colour, deep.no_data))
                values_read += deep.colour.size
        if values_read > _RANGE_SAMPLE_VALUES:
            break
    return pixel_ranges.common_range([extent for extent in extents if extent])
