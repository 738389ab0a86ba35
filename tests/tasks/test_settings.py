import json
import pickle

import pytest

from obj2seq.tasks.errors import UserError
from obj2seq.tasks.spec import TaskSpec
from obj2seq.tasks.yaml_text import parse_yaml, read_yaml


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_saved_on_windows_read_the_same(tmp_path, encoding):
    path = tmp_path / "spec.yaml"
    path.write_bytes("name: café\r\nclasses:\r\n  - a\r\n".encode(encoding))
    assert read_yaml(path) == {"name": "café", "classes": ["a"]}


def test_names_that_look_like_other_types_stay_names():
    assert parse_yaml(b"[no, on, 2024-01-02, true]", "x") == ["no", "on", "2024-01-02", True]


def test_a_spec_s_names_stay_as_they_were_typed(tmp_path):
    names = ["010", "8", "1.10", "1.1", "no", "True", "null", "1_0", "1:30", "0x1F", ".5", "+1", "1e3"]
    (path := tmp_path / "spec.yaml").write_text(f"name: 2.50\nclasses: [{', '.join(names)}]")
    spec = TaskSpec.read(path)
    assert (spec.name, spec.classes) == ("2.50", names)


def test_a_number_with_an_unusual_spelling_is_still_a_number():
    values = parse_yaml(b"[010, 0.10, 1_000, 1.0e-4]", "x")
    assert values == json.loads(json.dumps(values)) == [10, 0.1, 1000, 1e-4]
    assert list(map(str, pickle.loads(pickle.dumps(values)))) == ["010", "0.10", "1_000", "1.0e-4"]


def test_keys_that_are_equal_as_numbers_stay_apart():
    assert list(map(str, parse_yaml(b"{1.1: a, 1.10: b, 010: c, 10: d}", "x"))) == [
        "1.1",
        "1.10",
        "010",
        "10",
    ]


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 9))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a: 1\na: 2", "line 2.*'a' is given twice"),
        (b"a:\n\t- 1", "line 2.*Indent with spaces"),
        (b"a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        (b"a: " + b"[" * 40 + b"]" * 40, "nested deeper"),
        (b"a: " + b"[" * 100_000, "nest"),
        (BOMB.encode(), "more than the limit"),
        (b"a: &a [*a]", "more than the limit"),
        ("a: café".encode("cp1252"), "Save it as UTF-8"),
        (b"- 1", "key: value"),
    ],
    ids=["repeat", "tab", "tag", "deep", "endless", "aliases", "cycle", "encoding", "list"],
)
def test_bad_files_are_named(tmp_path, content, message):
    (path := tmp_path / "spec.yaml").write_bytes(content)
    with pytest.raises(UserError, match=f"spec.yaml.*{message}"):
        read_yaml(path)
