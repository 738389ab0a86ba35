"""Specs, from their files to the schema."""

import pytest
import torch

from obj2seq.tasks.errors import UserError
from obj2seq.tasks.resolve import resolve
from obj2seq.tasks.schema import Schema, TermWeights
from obj2seq.tasks.spec import TaskSpec
from tests.plugins.conftest import coco_table

AGE = "name: age\nsequence: [{field: age, kind: number}]\n"


@pytest.fixture
def table(one_image):
    objects = [
        {"keypoints": [20, 20, 2], "age": 30},
        {"category_id": 2, "age": 4, "bbox": [60, 50, 9, 9]},
        {"category_id": 2},
        {"iscrowd": 1},
    ]
    return coco_table(one_image(objects, [{"name": "person"}, {"name": "dog"}, {"name": "cat"}]))


@pytest.fixture
def schema_of(registry, table, tmp_path):
    """The schema of specs given by name or as YAML."""

    def make(*specs, tables=(table,), base=None):
        files = {spec: tmp_path / f"mine{n}.yaml" for n, spec in enumerate(specs) if ":" in spec}
        for text, path in files.items():
            path.write_text(text)
        return resolve([registry.spec(files.get(spec, spec)) for spec in specs], tables, registry, base)

    return make


def test_a_name_and_a_sequence_are_enough(schema_of):
    schema = schema_of(AGE)
    assert list(schema.fields) == ["box", "age"]
    assert (schema.tasks[0].classes, schema.tasks[0].metrics) == (["person", "dog"], ["attributes"])


def test_a_class_has_the_fields_of_the_tasks_that_name_it(schema_of, table):
    schema = schema_of("detection", "pose", AGE)
    having = {name: field.classes.tolist() for name, field in schema.fields.items()}
    assert having == {"box": [1, 1, 1], "keypoints": [1, 0, 0], "age": [1, 1, 0]}
    objects = schema.read(table, 0)
    assert objects.classes.tolist() == [0, 1, 1]
    assert objects.known["age"].tolist() == [True, True, False]
    assert [set(entry) & {"age", "keypoints"} for entry in schema.write(objects, (100, 80))] == [
        {"age", "keypoints"},
        {"age"},
        set(),
    ]
    assert schema.crop(objects, torch.tensor([55.0, 0, 65, 80])).box.tolist() == [[60, 50, 65, 59]]


def test_weights_come_from_matching_then_losses_then_the_kind(schema_of):
    weights = schema_of(AGE + "matching: {age.l1: 3, box.l1: 1}\nlosses: {box.l1: 7}").weights
    assert [weights[name] for name in ("age.l1", "box.l1", "box.giou")] == [
        TermWeights(3, 3),
        TermWeights(7, 1),
        TermWeights(2, 2),
    ]
    assert set(schema_of(AGE + "losses: {age.l1: 0}").fields["age"].terms) == set()


def test_resolved_specs_rebuild_the_schema_without_data(schema_of, registry):
    schema = schema_of("pose", AGE)
    stored = [TaskSpec.model_validate_json(spec.model_dump_json()) for spec in schema.tasks]
    rebuilt = Schema(schema.classes, stored, registry)
    assert [f.kind.options for f in rebuilt.fields.values()] == [
        f.kind.options for f in schema.fields.values()
    ]


def test_classes_merge_by_name_and_a_base_keeps_its_order(schema_of, table, one_image):
    other = coco_table(one_image([{"age": 1}], [{"name": "fox"}, {"name": "dog"}]))
    assert schema_of("detection", tables=[table, other]).names == ["person", "dog", "cat", "fox"]
    extended = schema_of(AGE, "detection", tables=[other], base=schema_of("detection", "pose"))
    assert extended.names == extended.tasks[0].classes == ["person", "dog", "cat", "fox"]
    assert list(extended.fields) == ["box", "keypoints", "age"]


@pytest.mark.parametrize(
    ("specs", "message"),
    [
        (["name: a\nsequense: []"], "mine0.yaml: sequense: .*Did you mean 'sequence'"),
        (["sequence: []"], "mine0.yaml: name: Field required"),
        ([AGE.replace("number", "numbr")], "mine0.yaml, field 'age': .*Did you mean 'number'"),
        ([AGE.replace("number", "number, rnage: [0, 1]")], "field 'age': rnage: .*Did you mean 'range'"),
        ([AGE.replace("field: age", "field: Age")], "mine0.yaml: .*Did you mean 'age'"),
        ([AGE.replace("field: age", "field: score")], "'score' is reserved"),
        ([AGE.replace("field: age", "field: box")], "give it `kind: box`"),
        ([AGE + "losses: {age.l2: 1}"], "mine0.yaml: losses: .*Did you mean 'age.l1'"),
        ([AGE + "losses: {age.l1: -1}"], "mine0.yaml: losses.age.l1: "),
        ([AGE + "metrics: [attribute]"], "mine0.yaml: metrics: .*Did you mean 'attributes'"),
        ([AGE + "classes: [Dogs]"], "mine0.yaml: classes: .*Did you mean 'dog'"),
        ([AGE + "classes: [cat]"], "labels none of its classes"),
        (["detection", AGE + "matching: {box.l1: 1}"], "'box.l1' is 1 here but 5 in .*detection.yaml"),
        (
            [AGE, AGE.replace("name: age", "name: b").replace("number", "angle")],
            "defines the field 'age' differently",
        ),
        (["pose", "paper-pose"], "the task 'pose' is given twice"),
        ([AGE.replace("number", "points, count: 3000")], "past the limit of 4,096"),
        (["detektion"], "--tasks: .*Did you mean 'detection'"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_nearest_word(schema_of, specs, message):
    with pytest.raises(UserError, match=message):
        schema_of(*specs)
