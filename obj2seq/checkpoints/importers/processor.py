"""How a transformers model resizes and normalises images, from its `preprocessor_config.json`."""

from pathlib import Path

from pydantic import ConfigDict, PositiveFloat, PositiveInt

from obj2seq.checkpoints.format import read_json
from obj2seq.checkpoints.hub import PREPROCESSOR
from obj2seq.checkpoints.importers.published import Preprocessing
from obj2seq.checkpoints.importers.weight_files import DOWNLOAD_AGAIN
from obj2seq.tasks.resize import Resize
from obj2seq.tasks.settings import Settings, validate


class ForeignKeys(Settings):
    """Some keys of another project's file, with that project's defaults."""

    model_config = ConfigDict(extra="ignore")


class _Size(ForeignKeys):
    shortest_edge: PositiveInt | None = None
    longest_edge: PositiveInt | None = None
    max_height: PositiveInt | None = None
    max_width: PositiveInt | None = None
    height: PositiveInt | None = None
    width: PositiveInt | None = None


class _Processor(ForeignKeys):
    image_processor_type: str | None = None
    do_resize: bool = True
    size: _Size | PositiveInt = 800
    max_size: PositiveInt = 1333
    do_rescale: bool = True
    rescale_factor: PositiveFloat = 1 / 255
    do_normalize: bool = True
    image_mean: tuple[float, float, float] = Preprocessing().mean
    image_std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = Preprocessing().std

    def resize(self) -> Resize:
        size = self.size
        if not self.do_resize:
            return Resize(size=None)
        if not isinstance(size, _Size):
            return Resize(size=size, max_size=self.max_size)
        if size.height and size.width:
            short, long = sorted((size.height, size.width))
            return Resize(size=short, max_size=long, aspect=size.width / size.height)
        if size.max_height and size.max_width:
            return Resize(
                size=min(size.max_height, size.max_width), max_size=max(size.max_height, size.max_width)
            )
        return Resize(size=size.shortest_edge or 800, max_size=size.longest_edge or self.max_size)

    def preprocessing(self) -> Preprocessing:
        antialias = not (self.image_processor_type or "").startswith("RfDetr")
        resize = self.resize().model_copy(update={"antialias": antialias})
        # Our statistics are of pixels divided by 255.
        scale = 255 * (self.rescale_factor if self.do_rescale else 1)
        mean, std = (self.image_mean, self.image_std) if self.do_normalize else ((0, 0, 0), (1, 1, 1))
        return Preprocessing.model_validate(
            {"resize": resize, "mean": [m / scale for m in mean], "std": [s / scale for s in std]}
        )


def read_preprocessing(folder: Path) -> Preprocessing:
    path = folder / PREPROCESSOR
    content = read_json(path, DOWNLOAD_AGAIN) if path.is_file() else {}
    if str(content.get("image_processor_type")).startswith("RTDetr"):
        content = {"do_normalize": False, "size": {"height": 640, "width": 640}} | content
    return validate(_Processor, content, str(path)).preprocessing()
