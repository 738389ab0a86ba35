"""Saving a video's frames as the images of a data set."""

from pathlib import Path

import numpy as np

from obj2seq.engine.outputs import os_errors
from obj2seq.inference.video import DecodedFrame

_JPEG_QUALITY = 95


def save_frame(frame: DecodedFrame, file: Path) -> Path:
    """Save under the name `file` with a fitting ending. Frames of more than 8 bits keep their values."""
    values = frame.values()
    file = file.with_suffix(".jpg" if values.dtype == np.uint8 else ".tif")
    with os_errors(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        if values.dtype == np.uint8:
            frame().save(file, quality=_JPEG_QUALITY)
        else:
            import tifffile

            tifffile.imwrite(file, values[..., 0] if values.shape[2] == 1 else values)
    return file
