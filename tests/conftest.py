import json
from functools import cache
from pathlib import Path
from random import Random

import pytest
import torch
from PIL import Image, ImageDraw

from obj2seq.checkpoints import presets
from obj2seq.checkpoints.format import Checkpoint, save
from obj2seq.core.config import Architecture
from obj2seq.core.network import Network
from obj2seq.data.augment import Augment
from obj2seq.data.dataset import open_dataset
from obj2seq.data.samples import TrainingData
from obj2seq.data.scenes import write_scenes
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.resize import Resize
from obj2seq.tasks.resolve import resolve

SHARED = Path(__file__).parents[2] / "shared"
TINY = {
    "width": 32,
    "heads": 2,
    "feedforward": 32,
    "dropout": 0.0,
    "prompts": "random",
    "backbone": {"name": "resnet10t", "options": {"stem_width": 8, "channels": [16, 16, 24, 32]}},
    "encoder": {"layers": 1},
    "decoder": {"layers": 2, "queries": 6},
    "predictor": {"width": 16},
}
LONGEST_FILES = (
    "test_learning.py",
    "test_docs.py",
    "test_on_device.py",
    "test_processes.py",
    "test_export.py",
)


def pytest_collection_modifyitems(items):
    """Workers take whole files. The long ones go first, so that none is left to run alone at the end."""
    items.sort(key=lambda item: item.path.name not in LONGEST_FILES)


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "data").is_dir():
        pytest.skip("../shared, with the real data and the recorded outputs, is absent")
    return SHARED


@pytest.fixture(scope="session")
def registry():
    return Registry()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """Each device. By default cuDNN would round float32 to ten bits."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    return request.param


@pytest.fixture(scope="session")
def hub_file():
    """Fetch a file from the model hub, or skip the test."""
    from huggingface_hub import hf_hub_download

    def fetch(repository, name):
        try:
            return Path(hf_hub_download(repository, name))
        except Exception as error:
            pytest.skip(f"the model hub does not serve {repository}: {type(error).__name__}")

    return fetch


@pytest.fixture(scope="session")
def few_scenes(tmp_path_factory):
    """A COCO folder of four training and three validation scenes. Copy it before you change it."""
    return write_scenes(tmp_path_factory.mktemp("few_scenes"), train=4, val=3, panoptic=0)


@pytest.fixture(scope="session")
def eight_scenes(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("eight_scenes"), train=8, val=2, panoptic=0)


@pytest.fixture(scope="session")
def squares(tmp_path_factory):
    """Makes a COCO folder in which every image has one square of each class, with so many keypoints."""

    @cache
    def write(names, points, images):
        root, random = tmp_path_factory.mktemp("squares"), Random(f"{names} {points}")
        extra = {"keypoints": [f"p{point}" for point in range(points)]} if points else {}
        categories = [{"id": id_, "name": name, **extra} for id_, name in enumerate(names, 1)]
        for split, count in (("train", images), ("val", 2)):
            (root / split).mkdir()
            content = {"images": [], "annotations": [], "categories": categories}
            for number in range(1, count + 1):
                image = Image.new("RGB", (64, 64), (random.randrange(60),) * 3)
                for id_ in range(1, len(names) + 1):
                    x, y = random.randrange(44), random.randrange(44)
                    ImageDraw.Draw(image).rectangle((x, y, x + 19, y + 19), (250, 70 * id_ % 256, 40))
                    entry = {"id": len(content["annotations"]) + 1, "image_id": number, "category_id": id_}
                    entry |= {"keypoints": [x + 5, y + 5, 2] * points} if points else {}
                    content["annotations"].append(entry | {"bbox": [x, y, 20, 20]})
                image.save(root / split / f"{number}.png")
                content["images"].append(
                    {"id": number, "file_name": f"{number}.png", "width": 64, "height": 64}
                )
            (root / split / "_annotations.coco.json").write_text(json.dumps(content))
        return root

    return lambda names, points=0, images=4: write(tuple(names), points, images)


@pytest.fixture(scope="session")
def scene_table(eight_scenes, registry):
    return open_dataset(eight_scenes, registry).splits["train"]


@pytest.fixture(scope="session")
def schema_of(scene_table, registry):
    def make(tasks, base=None):
        specs = [registry.spec(task) if isinstance(task, str) else task for task in tasks]
        return resolve(specs, [scene_table], registry, base and base.schema)

    return make


@pytest.fixture(scope="session")
def scene_batch(scene_table):
    def make(schema, images=range(4), size=64, table=scene_table):
        resize = Resize(size=size, multiple=32)
        return TrainingData([table], [1], schema, resize, Augment(mosaic=0), 0).batch(images, False)

    return make


@pytest.fixture(scope="session")
def tiny_network():
    """A preset, shrunk. Noise stands in for training, which would leave no weight at zero."""

    def make(preset, schema, noise=0.05, **changes):
        settings = presets.merge(presets.merge(presets.read(preset)["model"], TINY), changes)
        if "name" in changes.get("backbone", {}):
            settings["backbone"]["options"] = changes["backbone"].get("options", {})
        torch.manual_seed(0)
        network = Network(Architecture(**settings), schema)
        for parameter in network.parameters():
            parameter.data += noise * torch.randn_like(parameter)
        return network.eval()

    return make


@pytest.fixture(scope="session")
def random_checkpoint(tiny_network, few_scenes, tmp_path_factory):
    """Saves a tiny network for the classes of the scenes."""

    def make(preset="nano", tasks=("detection", "multilabel", "pose"), plugins=(), **changes):
        registry = Registry(plugins)
        table = open_dataset(few_scenes, registry).splits["train"]
        schema = resolve([registry.spec(task) for task in tasks], [table], registry)
        usual = {"top": 20}
        if presets.read(preset)["model"].get("indicator"):
            usual["indicator"] = {"threshold": 0}
        network = tiny_network(preset, schema, **presets.merge(usual, changes))
        folder = tmp_path_factory.mktemp("checkpoint")
        save(Checkpoint(network, Resize(size=96), preset), folder)
        return folder

    return make


@pytest.fixture(scope="session")
def untrained(random_checkpoint):
    """The folder of a tiny checkpoint for detection, multi-label classification and pose."""
    return random_checkpoint()
