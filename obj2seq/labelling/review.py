"""Which images are most worth a person's time."""

import csv
from collections.abc import Sequence
from pathlib import Path

from obj2seq.data.writers.format import PlacedImage
from obj2seq.data.writers.labelled import LabelledImage
from obj2seq.tasks.objects import BOX

FILE = "review.csv"


def expected_corrections(image: LabelledImage) -> float:
    """How many labels a person would change, if scores were probabilities."""
    scores = [[credit.score for credit in own.labelled_by.values()] for own in image.objects]
    wrong = sum(1 - min(own) for own in scores if own)
    return wrong + sum(doubt.score for doubt in image.provenance.doubts)


def write_review(images: Sequence[PlacedImage], folder: Path) -> None:
    """List the images that a teacher has worked on, in the order given."""
    with (folder / FILE).open("w", encoding="utf-8", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["image", "expected_corrections", "objects_added", "objects_filled", "doubtful"])
        for placed in images:
            image = placed.image
            credited = [own.labelled_by for own in image.objects if own.labelled_by]
            added = sum(BOX in credits for credits in credited)
            if credited or image.provenance.searched:
                # A path starts with its split's folder, so no spreadsheet takes it for a formula.
                counts = added, len(credited) - added, len(image.provenance.doubts)
                rows.writerow([placed.file, f"{expected_corrections(image):.2f}", *counts])
