import json
from pathlib import Path

import pytest

from obj2seq.tasks.json_schema import spec_schema
from obj2seq.tasks.yaml_text import read_yaml

ROOT = Path(__file__).parents[2]
PUBLISHED = json.loads((ROOT / "task_specs/spec.schema.json").read_text())


def test_the_published_schema_is_current(registry):
    def keys(schema):
        cases = schema["$defs"]["FieldSpec"]["allOf"]
        options = {
            case["if"]["properties"]["kind"]["const"]: set(case["then"]["properties"]) for case in cases
        }
        ours = {kind: options[kind] for kind in options if registry.kinds.plugins[kind] == "obj2seq"}
        return set(schema["properties"]), ours

    assert keys(spec_schema(registry)) == keys(PUBLISHED), "run: python -m obj2seq.tasks.json_schema"


def test_the_schema_accepts_our_specs_and_refuses_another_kinds_option():
    validator = pytest.importorskip("jsonschema").Draft202012Validator(PUBLISHED)
    for path in [*ROOT.glob("task_specs/*.yaml"), *ROOT.glob("examples/specs/*.yaml")]:
        validator.validate(read_yaml(path))
    assert validator.is_valid({"name": "a", "sequence": [{"field": "a", "kind": "number", "log": True}]})
    assert not validator.is_valid({"name": "a", "sequence": [{"field": "a", "kind": "angle", "log": True}]})
