import io
import json
import threading
import zlib
from http.server import BaseHTTPRequestHandler, HTTPServer
from zipfile import ZipFile

import pytest
from PIL import Image

from obj2seq.data.download import ARCHIVES, download_coco
from obj2seq.tasks.errors import UserError
from tests.data.written import OBJECTS, SIZE, clean, coco, listing


def zipped(members):
    content = io.BytesIO()
    with ZipFile(content, "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        content = server.archives[self.path[1:]]
        tag = f'"{zlib.crc32(content)}"'
        resumes = server.ranges and self.headers["If-Range"] == tag
        start = int(self.headers["Range"][6:-1]) if resumes else 0
        self.send_response(416 if start >= len(content) else 206 if resumes else 200)
        self.send_header("ETag", tag)
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        body = content[start:][: min(server.allowance - server.sent, server.each_time)]
        server.sent += len(body)
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    """A small COCO on loopback, which sends at most `each_time` bytes a connection and `allowance` in all."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def picture(split):
        content = io.BytesIO()
        Image.new("RGB", SIZE).save(content, "JPEG", comment=split)
        return content.getvalue()

    splits = ("val2017", "train2017")
    contents = [{f"annotations/instances_{split}.json": json.dumps(coco()) for split in splits}]
    contents += [{f"{split}/{name}": picture(split) for name in OBJECTS} for split in splits]
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.archives = dict(zip(ARCHIVES, map(zipped, contents), strict=True))
        server.total = sum(map(len, server.archives.values()))
        server.sent, server.allowance, server.each_time, server.ranges = 0, 10**9, 10**9, True
        server.fetch = lambda folder: download_coco(folder, False, f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def interrupt(server, folder):
    server.allowance = 500
    with pytest.raises(UserError, match="same command again"):
        server.fetch(folder)
    server.allowance = 10**9


def test_dropped_connections_cost_no_byte_and_the_result_is_ready_to_train(server, tmp_path, registry):
    server.each_time = 300
    server.fetch(tmp_path)
    assert listing(clean(tmp_path, registry)) == listing(clean(tmp_path, registry, "val")) == OBJECTS
    assert server.sent == server.total and not list(tmp_path.rglob("*.zip"))


def test_the_same_call_goes_on_and_then_has_nothing_to_do(server, tmp_path):
    interrupt(server, tmp_path)
    for _ in range(2):
        server.fetch(tmp_path)
        assert server.sent == server.total


def test_a_server_without_ranges_sends_all_again(server, tmp_path, registry):
    server.ranges = False
    interrupt(server, tmp_path)
    assert listing(clean(server.fetch(tmp_path), registry)) == OBJECTS


def test_a_changed_archive_is_not_joined_to_the_old_one(server, tmp_path):
    interrupt(server, tmp_path)
    server.archives[ARCHIVES[0]] = zipped({"new.txt": "new" * 300})
    assert (server.fetch(tmp_path) / "new.txt").read_text() == "new" * 300


def test_deleted_files_come_back_and_edited_ones_stay(server, tmp_path):
    server.fetch(tmp_path)
    (tmp_path / "val2017/a1.jpg").unlink()
    (tmp_path / "val2017/a2.jpg").write_text("mine")
    server.fetch(tmp_path)
    assert (tmp_path / "val2017/a1.jpg").exists() and (tmp_path / "val2017/a2.jpg").read_text() == "mine"


def test_an_unpacking_that_failed_needs_no_second_download(server, tmp_path):
    (tmp_path / "val2017").write_text("in the way")
    with pytest.raises(UserError, match="cannot be written"):
        server.fetch(tmp_path)
    (tmp_path / "val2017").unlink()
    server.fetch(tmp_path)
    assert server.sent == server.total


@pytest.mark.parametrize("name", ["../outside", "a/../../outside", "..\\outside", "{}/outside"])
def test_no_name_leads_outside_the_folder(server, tmp_path, name):
    server.archives[ARCHIVES[0]] = zipped({name.format(tmp_path): "x"})
    with pytest.raises(UserError, match="outside the folder"):
        server.fetch(tmp_path / "coco")
    assert not list(tmp_path.rglob("*outside"))


def test_a_damaged_archive_leaves_no_damaged_file_and_is_fetched_again(server, tmp_path, registry):
    sound = server.archives[ARCHIVES[0]]
    server.archives[ARCHIVES[0]] = sound.replace(b"cat", b"rat")
    with pytest.raises(UserError, match="damaged"):
        server.fetch(tmp_path)
    assert not list(tmp_path.rglob("*.json"))
    server.archives[ARCHIVES[0]] = sound
    assert listing(clean(server.fetch(tmp_path), registry)) == OBJECTS
