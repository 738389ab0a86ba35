import pytest

from obj2seq.tasks import Category, FilledFields, FoundObject, Teacher
from tests.data.written import images, write_coco


class Finder(Teacher):
    """In every image: a sure bird, a dog, and a doubtful cat."""

    name = "finder"
    classes = [Category("cat", 1), Category("dog", 2), Category("bird", 3)]

    def __init__(self, stop_after=None):
        self.asked, self.stop_after = [], stop_after

    def find(self, image, classes):
        if len(self.asked) == self.stop_after:
            raise KeyboardInterrupt
        self.asked.append([category.name for category in classes])
        return [
            FoundObject("bird", (1, 2, 11, 12), 0.9),
            FoundObject("dog", (20, 2, 40, 22), 0.6),
            FoundObject("cat", (44, 4, 60, 28), 0.2, doubtful=True),
        ]


class Outliner(Teacher):
    """Gives each box a triangle. It offers one even to objects that have an outline."""

    name = "outliner"

    def __init__(self):
        pass

    def can_fill(self, annotation):
        return True

    def fill(self, image, objects):
        boxes = (own.box for own in objects)
        return [FilledFields({"segmentation": [[a, b, c - 1, b, a, d]]}, 0.75) for a, b, c, d in boxes]


@pytest.fixture
def finder():
    return Finder


@pytest.fixture
def outliner():
    return Outliner()


@pytest.fixture
def pets(tmp_path):
    """Three images with cats and dogs, of which a2.jpg is background."""
    return write_coco(tmp_path / "pets")


@pytest.fixture
def photos(tmp_path):
    images(tmp_path / "photos", ["p1.jpg", "p2.jpg", "p3.png"])
    return tmp_path / "photos"
