import base64
import io
import os
import re
import shutil
import subprocess
from html import unescape

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import average_precision_score, f1_score

from obj2seq.evaluation.thresholds import choose_thresholds
from obj2seq.tasks import Evaluation
from obj2seq.viz.report import charts, write_report
from obj2seq.viz.report.analysis import Errors, analyse_objects, analyse_tags
from obj2seq.viz.style import ALARM
from tests.data.painted import painted_table, schema_for

A, B, C = (0, 0, 20, 20), (30, 0, 50, 20), (0, 25, 20, 45)
MARKUP = "</title></svg><img src=x onerror=\"document.title='ran'\"> & $x^2$ {{ 7 * 7 }} кот 猫"
HISTORY = [
    {"step": 0, "epoch": 0, "seconds": 0, "lr": 0.1, "loss": {"box.l1": 2.0, MARKUP: 0.0}},
    {"step": 5, "epoch": 1, "seconds": 30, "lr": 0.1, "loss": {"box.l1": float("nan"), MARKUP: None}},
    {"step": 10, "epoch": 2, "seconds": 60, "lr": 0.1, "loss": {"box.l1": 1.0}},
    {"step": 10, "epoch": 2, "seconds": 60, "scores": {MARKUP: {"AP": 25.0, "AP50": 50.0}, "empty": {}}},
]


def record(*objects, labels=None):
    entries = [{"class": name, "score": score, "box": list(box)} for name, score, box in objects]
    return {"width": 64, "height": 48, "labels": labels or {}, "objects": entries}


def report(path, registry, table, records, task="detection", title="run", history=(), stored=None):
    schema, scores = schema_for(registry, [table], task), history[-1]["scores"] if history else {}
    black = Image.new("RGB", (64, 48))
    write_report(path, title, history, scores, schema, table, records, lambda _: black, stored)
    return path.read_text(encoding="utf-8")


def test_a_worked_example(registry):
    images = [
        {"objects": [("red", A), ("red", B), ("green", C)]},
        {"objects": [("green", A)], "crowds": [("red", (25, 0, 64, 48))]},
        {"tags": ["red"], "listed": False},
    ]
    records = [
        record(("red", 0.9, A), ("red", 0.8, A), ("red", 0.6, B), ("blue", 0.7, C), ("red", 0.1, C)),
        record(("red", 0.95, B), ("green", 0.65, A)),
        record(("red", 0.99, A)),
    ]
    table = painted_table(None, images)
    analysis = analyse_objects(schema_for(registry, [table]), table, records)
    red, green, blue = analysis.classes
    # Each best threshold lies in the middle of the range that gives the best F1.
    assert (red.count, red.threshold, red.precision, red.recall) == (2, 0.36, 2 / 3, 1)
    assert (green.threshold, green.recall, blue.count, blue.threshold) == (0.33, 0.5, 0, None)
    assert 0.1 < analysis.overall.threshold <= 0.6
    assert analysis.errors == {
        0: Errors(["green"], ["red", "blue"], [[*C]], [[*A], [*C]]),
        1: Errors([], [], [], []),
    }
    assert charts.confusion_matrix(analysis).counts == [
        [2, 0, 0, 0],
        [0, 1, 1, 0],
        [0, 0, 0, 0],
        [1, 0, 0, 0],
    ]


def test_the_mean_over_classes_is_the_detection_metrics_ap50(registry):
    random = np.random.default_rng(0)
    images = [{"objects": [(random.choice(["red", "green"]), box) for box in (A, B, C)]} for _ in range(20)]
    records = [
        record(*((name, random.random(), box + random.normal(0, 3, 4)) for name, box in image["objects"] * 2))
        for image in images
    ]
    table = painted_table(None, images, ["red", "green"])
    schema = schema_for(registry, [table])
    evaluation = Evaluation(table, records, schema.names, schema.kinds_of(schema.tasks[0]))
    ours = 100 * np.mean([entry.average for entry in analyse_objects(schema, table, records).classes])
    assert 20 < ours < 90
    assert ours == pytest.approx(registry.metrics.get("coco_boxes", "").score(evaluation)["AP50"])


@pytest.mark.parametrize("seed", range(3))
def test_tags_agree_with_scikit_learn_on_tied_scores(registry, seed):
    random = np.random.default_rng(seed)
    truth = random.random(200) < 0.3
    scores = (0.6 * random.random(200) + 0.3 * truth).round(1)
    table = painted_table(None, [{"tags": ["red"] * int(there), "listed": False} for there in truth], ["red"])
    records = [record(labels={"red": score}) for score in scores]
    (ours,) = analyse_tags(schema_for(registry, [table], "multilabel"), table, records).classes
    assert ours.average == pytest.approx(average_precision_score(truth, scores))
    assert ours.f1 == pytest.approx(max(f1_score(truth, scores >= cut) for cut in set(scores)), rel=0.025)
    assert ours.f1 == pytest.approx(f1_score(truth, scores >= ours.threshold))


def test_the_best_thresholds_are_those_that_a_run_stores(registry):
    random = np.random.default_rng(0)
    table = painted_table(None, [{"objects": [("red", A), ("green", B)]}] * 40, ["red", "green"])
    spans = [("red", 0.5, 1, A), ("red", 0, 0.6, C), ("green", 0.2, 0.6, B), ("green", 0, 0.3, C)]
    records = [record(*((name, random.uniform(*span), box) for name, *span, box in spans)) for _ in range(40)]
    schema = schema_for(registry, [table])
    stored = choose_thresholds(schema, [table], [records])
    analysis = analyse_objects(schema, table, records, stored)
    assert {entry.name: entry.threshold for entry in analysis.classes} == stored == analysis.thresholds
    assert stored["red"] > 0.4 > stored["green"]


def test_errors_are_counted_and_flagged_at_the_stored_thresholds(tmp_path, registry):
    table = painted_table(None, [{"objects": [("red", A), ("green", B)]}], ["red", "green"])
    records = [record(("red", 0.5, A), ("green", 0.5, B), ("red", 0.22, C))]
    assert "<img" not in report(tmp_path / "report.html", registry, table, records)
    page = report(tmp_path / "report.html", registry, table, records, stored={"red": 0.21, "green": 0.77})
    assert "<td>0.21</td><td>66.7</td>" in page and "<td>0.77</td><td>0.0</td>" in page
    assert "1 missed (<bdi>green</bdi>), 1 false (<bdi>red</bdi>)" in page

    def flagged(picture):
        pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(picture))), int)
        is_alarm = np.abs(pixels - ALARM).sum(-1) < 60
        zoom = 560 / 64
        beside = [
            is_alarm[round((y0 + 6) * zoom) : round((y1 - 6) * zoom), round(x1 * zoom) + 3]
            for _, y0, x1, y1 in (A, B, C)
        ]
        return [bool(column.any()) for column in beside]

    truth, prediction = map(flagged, re.findall(r'base64,([^"]+)', page))
    assert (truth, prediction) == ([False, True, False], [False, False, True])


def test_data_with_only_tags(tmp_path, registry):
    table = painted_table(None, [{"tags": tags, "listed": False} for tags in (["red"], ["red", "blue"], [])])
    scores = [(0.9, 0.1, 0.2), (0.8, 0.1, 0.7), (0.85, 0.1, 0.1)]
    records = [record(labels=dict(zip(("red", "green", "blue"), row, strict=True))) for row in scores]
    analysis = analyse_tags(schema_for(registry, [table], "multilabel"), table, records)
    assert 0.2 < analysis.overall.threshold <= 0.7
    assert list(analysis.errors.values()) == [Errors([], []), Errors([], []), Errors([], ["red"])]
    page = report(tmp_path / "report.html", registry, table, records, "multilabel")
    assert re.findall(r'<section id="(\w+)"', page) == ["scores", "tags", "worst"]
    assert page.count("<img") == 2 and "2.png" in page


@pytest.mark.parametrize(("found", "pictures"), [([], 2), ([("red", 1.0, A)], 0)])
def test_one_class_with_no_predictions_or_perfect_ones(tmp_path, registry, found, pictures):
    table = painted_table(None, [{"objects": [("red", A)]}], ["red"])
    page = report(tmp_path / "report.html", registry, table, [record(*found)])
    assert page.count("<img") == pictures and not re.search(r">\s*nan", page)


def test_1203_classes_give_a_full_table_and_a_small_matrix(tmp_path, registry):
    names = [f"class {number}" for number in range(1203)]
    table = painted_table(None, [{"objects": [(name, A), (name, B)]} for name in names], names)
    records = [record((name, 0.9, A), (names[n - 1], 0.9, B)) for n, name in enumerate(names)]
    matrix = charts.confusion_matrix(analyse_objects(schema_for(registry, [table]), table, records))
    assert (len(matrix.names), matrix.others, np.sum(matrix.counts)) == (20, 1183, 2406)
    page = report(tmp_path / "report.html", registry, table, records)
    assert page.count("<tr><td><bdi>class ") == 1203 and page.count("<img") == 24 and len(page) < 2_000_000


def test_history_charts_skip_what_is_not_finite_and_stay_small():
    (scores,), (box, _) = charts.history_charts(HISTORY)
    assert scores.lines[0].points == [(100, 75)] and box.lines[0].points == [(0, 0), (100, 50)]
    _, (long,) = charts.history_charts([{"step": step, "loss": {"a": 1 / step}} for step in range(1, 5000)])
    assert len(long.lines[0].points) == 200


# Runs in a page of the test's own, around the report, whose policy lets no other script in.
PROBE = """<iframe src="report.html" width="1200" height="800"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = selector => [...page.querySelectorAll(selector)];
  const first = () => page.querySelector("#objects tbody td").textContent, before = first();
  all("#objects th button")[1].click();
  document.querySelector("pre").textContent = [
    page.title, before, first(), all("#worst bdi")[0].textContent, all("#objects .legend li")[0].textContent,
    all("img").map(image => image.naturalWidth), all("polyline").length,
    page.documentElement.scrollWidth <= 1200, frames[0].performance.getEntriesByType("resource").length,
  ].join("\\n");
};</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_in_a_browser_names_stay_text_pictures_load_and_tables_sort(tmp_path, registry):
    images = [{"objects": [(MARKUP, A), (MARKUP, B), ("rare", C)], "name": "<b>&amp;.png"}]
    table, records = painted_table(None, images, [MARKUP, "rare"]), [record((MARKUP, 0.9, A))]
    report(tmp_path / "report.html", registry, table, records, title=MARKUP, history=HISTORY)
    (tmp_path / "probe.html").write_text(PROBE)
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
    )
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    places = [f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "probe.html").as_uri()]
    shown = subprocess.run(
        ["chromium", *flags.split(), *as_root, *places], capture_output=True, timeout=180, check=True
    )
    answers = unescape(re.search(r"<pre>(.*?)</pre>", shown.stdout.decode(), re.DOTALL)[1]).split("\n")
    assert answers == [MARKUP, MARKUP, "rare", "<b>&amp;.png", MARKUP, "560,560", "5", "true", "0"]
