"""Putting the report together."""

import base64
import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from obj2seq.tasks import Table
from obj2seq.tasks.matching import LEAST_OVERLAP
from obj2seq.tasks.objects import Record
from obj2seq.tasks.schema import Schema
from obj2seq.viz.report import charts
from obj2seq.viz.report.analysis import analyse_objects, analyse_tags
from obj2seq.viz.report.examples import worst_examples


def write_report(
    path: Path,
    title: str,
    history: Sequence[Mapping[str, Any]],
    scores: Mapping[str, Mapping[str, float]],
    schema: Schema,
    table: Table,
    records: Sequence[Record],
    open_image: Callable[[str], Image.Image],
    thresholds: Mapping[str, float] | None = None,
) -> None:
    """Write the report on `records`, one for each image of `table`.

    `history` is a run's log, or empty. `open_image` should read an image as the model saw it, with its pixel
    range. `thresholds` are those stored in the model, by class.
    """
    objects = analyse_objects(schema, table, records, thresholds)
    tags = analyse_tags(schema, table, records)
    examples = []
    if judged := objects or tags:
        examples = worst_examples(judged, judged is objects, schema, table, records, open_image)

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"threshold": "{:.2f}".format, "percent": lambda share: f"{100 * share:.1f}"}
    script = templates.get_template("sort.js.jinja").render()
    score_charts, loss_charts = charts.history_charts(history)
    page = templates.get_template("report.html.jinja").render(
        title=title,
        images=len(table),
        last=history[-1] if history else None,
        scores=scores,
        score_charts=score_charts,
        loss_charts=loss_charts,
        objects=objects,
        tags=tags,
        examples=examples,
        charts=charts,
        matching_iou=LEAST_OVERLAP,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    path.write_text(page, encoding="utf-8", errors="replace")
