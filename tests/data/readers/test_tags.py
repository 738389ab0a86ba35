import pytest

from obj2seq.data.check import describe
from obj2seq.data.dataset import open_dataset
from obj2seq.data.splits import training_splits
from obj2seq.tasks.errors import UserError
from tests.data.written import clean, images, write, write_voc

TAGS = {"a.jpg": ["café", "hot dog"], "b.jpg": [], "c.jpg": ["hot dog"]}


@pytest.fixture
def folder(tmp_path):
    images(tmp_path / "images", TAGS)
    return tmp_path


def tags(table):
    assert not table.listed.any()
    return {
        table.paths[at].rpartition("/")[2]: sorted(table.categories[c].name for c in table.present(at))
        for at in range(len(table))
    }


SHEETS = {
    "quoted": 'image,tags\na.jpg,"café, hot dog"\nb.jpg,\nc.jpg,hot dog\n',
    "unquoted": "image,tags\na.jpg,café,hot dog\nb.jpg\nc.jpg,hot dog",
    "semicolons inside": "file name,labels\na.jpg,café;hot dog;\nb.jpg,\nc.jpg,hot dog",
    "German Excel": "\ufeffsep=;\r\nBild;Tags\r\na.jpg;café, hot dog\r\nb.jpg;\r\nc.jpg;hot dog\r\n;\r\n",
    "tabs in UTF-16": "Image\tTags\r\na.jpg\tcafé|hot dog\r\nb.jpg\t\r\nc.jpg\thot dog".encode("utf-16"),
    "title and margins": ",Mine\n,,,\n,Image ,Tags,Notes\n,A.JPG,café;hot dog,ok\n,,,\n,b,,\n,c,hot dog,",
    "a row a tag": "path,label\nx\\a.jpg,café\nx\\b.jpg,\nx\\c.jpg,hot dog\nx\\a.jpg,hot dog",
    "a column a tag": "image,tag 1,tag 2\na.jpg,café,hot dog\nb.jpg,,\nc.jpg,,hot dog",
    "no header": "a.jpg,café,hot dog\nb.jpg,\nc.jpg,hot dog",
    "Roboflow": "filename, café, hot dog\na.jpg, 1.00E+00, 1\nb.jpg, 0, 0\nc.jpg, 0, \uff11",
    "ticks": "café;hot dog;image\nx;TRUE;a.jpg\n;FALSE;b.jpg\n;TRUE;c.jpg",
    "pandas": ",id,labels\n0,a,\"['café', 'hot dog']\"\n1,b,[]\n2,c,['hot dog']",
}


@pytest.mark.parametrize("sheet", SHEETS)
def test_sheets_as_people_save_them(folder, registry, sheet):
    write(folder / "tags.csv", SHEETS[sheet])
    assert tags(clean(folder, registry)) == TAGS


def test_a_column_gives_the_splits_and_check_counts_images(folder, registry):
    write(folder / "a.csv", "image,split,tags\na.jpg,Train,x;y\nb.jpg,train,x\nc.jpg,validation,y")
    splits = describe(open_dataset(folder, registry))["splits"]
    assert {name: s["classes"] for name, s in splits.items()} == {
        "train": {"x": 2, "y": 1},
        "val": {"x": 0, "y": 1},
    }


@pytest.mark.parametrize(
    ("sheet", "words"),
    [
        (
            "image,tags\na.jpg,haze primary\nb.jpg,clear primary",
            "line 2: 'haze primary' could be one tag or several",
        ),
        ("image,cat,dog\na.jpg,1,0\nb.jpg,,1\nc.jpg,0,1", "line 3, column cat"),
        ("image,cat,dog\na.jpg,1,0\nb.jpg,2,1\nc.jpg,1,1", "'2' says neither yes nor no"),
        ("image,cat,dog\na.jpg,n/a,0\nb.jpg,0,1\nc.jpg,1,1", "line 2, column cat"),
        ("", "a.csv is empty"),
        ("image,tags,notes\na.jpg,cat,dog,nice", "line 2: has more cells"),
        ('image,tags\na.jpg,"cat\nb.jpg,dog\nc.jpg,dog', "Close its quotes"),
        ("image,who,where\na.jpg,cat,home", "Head it `tags`"),
        ("filename,class,bbox\na.jpg,cat,1 1 2 2", "holds boxes"),
        ("image,tags\na.jpg,x\nd.jpg,x", "'d.jpg' on line 3: the image was not found"),
        ("image,tags\na.jpg,café".encode("cp1252"), "line 2: the text is not UTF-8"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(folder, registry, sheet, words):
    write(folder / "a.csv", sheet)
    with pytest.raises(UserError, match=words):
        training_splits(open_dataset(folder, registry))


def test_one_tag_typed_in_several_ways_is_one_class(folder, registry):
    write(folder / "a.csv", "image,tags\na.jpg,Cat.;a\nb.jpg,cat;A\nc.jpg,cat;hot\xa0 dog")
    dataset = open_dataset(folder, registry)
    assert tags(dataset.splits["train"]) == {
        "a.jpg": ["a", "cat"],
        "b.jpg": ["A", "cat"],
        "c.jpg": ["cat", "hot dog"],
    }
    assert [found.kind for found in dataset.problems] == ["respelled tag", "similar class names"]


def test_tags_give_way_to_objects_unless_named(tmp_path, registry):
    write(write_voc(tmp_path) / "a.csv", "image,tags\na1.jpg,sunny")
    assert clean(tmp_path, registry).listed.all()
    assert tags(clean(tmp_path / "a.csv", registry)) == {"a1.jpg": ["sunny"]}


def test_class_folders(tmp_path, registry):
    images(tmp_path, ["train/cat/a.jpg", "train/train station/b.jpg", "val/cat/c.jpg"])
    assert tags(clean(tmp_path, registry)) == {"a.jpg": ["cat"], "b.jpg": ["train station"]}
    assert [c.name for c in clean(tmp_path, registry, "val").categories] == ["cat", "train station"]


def test_a_class_may_be_called_train(tmp_path, registry):
    images(tmp_path, ["bus/a.jpg", "train/b.jpg"])
    assert tags(clean(tmp_path, registry)) == {"a.jpg": ["bus"], "b.jpg": ["train"]}


def test_unlabelled_splits_are_no_classes(tmp_path, registry):
    images(tmp_path, ["train/a.jpg", "val/b.jpg"])
    with pytest.raises(UserError, match="found no annotations"):
        open_dataset(tmp_path, registry)
