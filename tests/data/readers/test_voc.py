import pytest

from obj2seq.data.dataset import open_dataset
from obj2seq.data.readers.voc import MAX_XML_BYTES
from tests.data.written import OBJECTS, clean, images, listing, problem, write, write_voc, xml

CAT = OBJECTS["a1.jpg"][:1]


def one(tmp_path, content):
    images(tmp_path, ["a.jpg"])
    write(tmp_path / "a.xml", content)
    return tmp_path


def test_image_sets_give_the_splits_and_all_share_the_classes(tmp_path, registry):
    lists = write_voc(tmp_path / "VOCdevkit/VOC2007") / "ImageSets/Main"
    write(lists / "train.txt", "\ufeffa1\r\n\r\na2.jpg \r\n")
    write(lists / "val.txt", "a10")
    write(lists / "trainval.txt", "a1\na2\na10")
    write(lists / "cat_train.txt", "a1  1\na2 -1")
    assert list(listing(clean(tmp_path, registry))) == ["a1.jpg", "a2.jpg"]
    for path in (tmp_path, lists.parents[1] / "Annotations/a1.xml"):
        val = clean(path, registry, "val")
        assert (list(listing(val)), [c.name for c in val.categories]) == (["a10.jpg"], ["cat", "dog"])
    assert list(open_dataset(lists / "val.txt", registry).splits) == ["val"]
    write(lists / "val.txt", "a10\ngone")
    found = problem(tmp_path, registry)
    assert (found.place, found.fatal, found.split) == ("line 2", True, "val")


@pytest.mark.parametrize(
    ("pictures", "annotations"),
    [
        ("{}", "{}"),
        ("{}/images", "{}/annotations"),
        ("images/{}", "annotations/{}"),
        ("images/{}", "images/{}"),
    ],
)
def test_folders_give_the_splits(tmp_path, registry, pictures, annotations):
    for split in ("train", "valid"):
        images(tmp_path / pictures.format(split), ["a.jpg"])
        write(tmp_path / annotations.format(split) / "a.xml", xml("a.jpg", CAT))
    assert clean(tmp_path, registry, "val").paths[0] == str(tmp_path / pictures.format("valid") / "a.jpg")


def test_files_pair_whatever_their_case_and_accents_and_strays_are_ignored(tmp_path, registry):
    images(tmp_path, ["0AF.JPG", "cafe\u0301 1.png", "renamed.jpg", "other.jpg"])
    for name, written in [
        ("0af", "0af"),
        ("café 1", "café 1.jpg"),
        ("renamed", "other.jpg"),
        ("x", "other.jpg"),
    ]:
        write(tmp_path / f"{name}.xml", xml(written, CAT))
    for stray in ("._0af.xml", "._0AF.JPG", ".DS_Store"):
        write(tmp_path / stray, b"\0\5")
    assert list(listing(clean(tmp_path, registry)).values()) == [CAT] * 4


def test_an_image_without_a_file_is_unknown_not_background(tmp_path, registry):
    images(one(tmp_path, xml("a.jpg", CAT)), ["b.jpg"])
    assert len(open_dataset(tmp_path, registry).splits["train"]) == 1
    assert problem(tmp_path, registry).file.endswith("b.jpg")


def test_difficult_objects_are_ignored_as_crowds_and_parts_are_no_objects(tmp_path, registry):
    extra = (
        "<difficult>1</difficult><pose>Left</pose>"
        "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>"
        "<attributes><attribute><name>age</name><value>2.5</value></attribute></attributes>"
    )
    table = open_dataset(one(tmp_path, xml("a.jpg", CAT, extra=extra)), registry).splits["train"]
    assert (listing(table)["a.jpg"], table.crowd.tolist()) == (CAT, [True])
    assert {key: column[0] for key, column in table.columns.items()} == {"pose": "Left", "age": 2.5}


def test_only_the_challenge_s_files_count_pixels_from_one(tmp_path, registry):
    source = "<source><database>The VOC2007 Database</database></source><size>"
    table = clean(one(tmp_path, xml("a.jpg", CAT).replace("<size>", source)), registry)
    assert table.box.tolist() == [[7, 3, 24, 20]]


@pytest.mark.parametrize(
    "content",
    [
        xml("a.jpg", [(" cat\n", "8.0", " 4 ", "24,0", 20)], size=(0, 0)),
        xml("a.jpg", CAT).encode("utf-16"),
        '\n<?xml version="1.0"?>' + xml("a.jpg", CAT).replace("<annotation>", '<annotation xmlns="urn:voc">'),
        xml("a.jpg", CAT, extra="<difficult>Unspecified</difficult>"),
    ],
    ids=["loose numbers", "utf-16", "namespace", "unspecified"],
)
def test_harmless_variants(tmp_path, registry, content):
    assert listing(clean(one(tmp_path, content), registry)) == {"a.jpg": CAT}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (xml("a.jpg", CAT)[:-9], "line 5"),
        (xml("a.jpg", [("cat", 1, 2, "", 4)]), "object 1: <bndbox>"),
        ('<!DOCTYPE a [<!ENTITY e SYSTEM "a.jpg">]>' + xml("&e;", CAT), "entities"),
        ('<!DOCTYPE a [<!ENTITY e "ha"><!ENTITY f "&e;&e;">]>' + xml("&f;", CAT), "entities"),
        ("<annotation>" + "<a>" * 10_000, "limit of 32 levels"),
    ],
    ids=["cut", "no number", "external entity", "nested entities", "deep"],
)
def test_a_bad_file_is_named(tmp_path, registry, content, words):
    found = problem(one(tmp_path, content), registry)
    assert found.fatal and found.file.endswith("a.xml") and words in str(found)


def test_an_oversized_file_is_not_read(tmp_path, registry):
    with (one(tmp_path, xml("a.jpg", CAT)) / "a.xml").open("ab") as file:
        file.truncate(MAX_XML_BYTES + 1)
    assert "limit of 32 MB" in problem(tmp_path, registry).message
