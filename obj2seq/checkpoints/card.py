"""The model card that makes a checkpoint folder ready for the Hugging Face Hub."""

import re
from collections.abc import Iterable, Mapping

from obj2seq.core.network import Network
from obj2seq.tasks.resize import Resize

_CARD = """\
---
library_name: obj2seq
pipeline_tag: {pipeline}
---

# Obj2Seq model

```python
import obj2seq

model = obj2seq.load("THIS_FOLDER_OR_ITS_HUB_ID")
result = model.predict("photo.jpg")
```

- Backbone: {backbone}
- Parameters: {millions:.1f} million
- Input: {size}, long side at most {max_size} pixels
- Classes in added branches: {added}
- Plugins: {plugins}

## Tasks

| Task | Fields | Validation scores |
|---|---|---|
{tasks}

## Classes

{classes}
"""


def _listed(names: Iterable[str]) -> str:
    """Users' names, which stay text in Markdown."""
    escaped = (re.sub(r"[^\w -]|_", lambda found: f"&#{ord(found[0])};", name) for name in names)
    return ", ".join(escaped) or "none"


def model_card(network: Network, resize: Resize, scores: Mapping[str, Mapping[str, float]]) -> str:
    schema = network.schema
    rows = []
    for task in schema.tasks:
        figures = list(scores.get(task.name, {}).items())[:3]
        shown = ", ".join(f"{_listed([name])} {value:.1f}" for name, value in figures) or "not measured"
        rows.append(f"| {_listed([task.name])} | {_listed(schema.kinds_of(task))} | {shown} |")
    return _CARD.format(
        pipeline="object-detection" if schema.fields else "image-classification",
        backbone=_listed([network.architecture.backbone.title]),
        millions=sum(parameter.numel() for parameter in network.parameters()) / 1e6,
        size=f"short side {resize.size} pixels" if resize.size else "the original size",
        max_size=resize.max_size,
        added=_listed(name for branch in network.architecture.branches for name in branch.classes),
        plugins=_listed(network.plugins),
        tasks="\n".join(rows),
        classes=_listed(schema.names),
    )
