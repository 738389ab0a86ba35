import pytest

from obj2seq.tasks.names import match_names


@pytest.mark.parametrize(
    ("names", "known", "expected"),
    [
        (["Car", "tram"], ["car", "bus"], {"Car": "car"}),
        (["traffic_light", "Hot-Dog", "STRASSE"], ["traffic light", "hot dog", "Straße"], None),
        (["a", "A"], ["a"], {"a": "a"}),
        (["A"], ["a", "A"], {"A": "A"}),
        (["a_"], ["a", "A"], {}),
        (["-", "_"], ["_", " "], {"_": "_"}),
    ],
)
def test_names_match_unless_one_side_tells_them_apart(names, known, expected):
    assert match_names(names, known) == (
        dict(zip(names, known, strict=True)) if expected is None else expected
    )
