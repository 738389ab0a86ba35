"""Downloading COCO 2017. Whatever interrupts it, the same call goes on from there."""

import shutil
import zlib
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path, PureWindowsPath
from urllib.error import HTTPError
from urllib.request import Request, urlopen
from zipfile import BadZipFile, ZipFile

from filelock import AcquireReturnProxy, BaseFileLock, FileLock, Timeout
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn

from obj2seq.engine.terminal import note
from obj2seq.tasks.errors import UserError

# The bucket behind images.cocodataset.org, under the name that its certificate is valid for.
COCO = "https://s3.amazonaws.com/images.cocodataset.org"
ARCHIVES = ("annotations/annotations_trainval2017.zip", "zips/val2017.zip", "zips/train2017.zip")

_CHUNK = 2**16
_TIMEOUT = 60
_ATTEMPTS = 3
"""How many connections in a row may fail without bringing a byte."""


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


def _need_space(folder: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"{folder}: the next step needs {needed / 1e9:.1f} GB, but {free / 1e9:.1f} GB are free. "
            "Make room, then run the same command again."
        )


def _receive(url: str, partial: Path, progress: Progress) -> None:
    """Add the rest of `url` to `partial`, or start again if the server's file is no longer the same."""
    version = partial.with_suffix(".version")
    resuming = _size(partial) > 0 and _size(version) > 0
    headers = {"Range": f"bytes={_size(partial)}-", "If-Range": version.read_text()} if resuming else {}
    try:
        response = urlopen(Request(url, headers=headers), timeout=_TIMEOUT)
    except HTTPError as error:
        error.close()
        if resuming and error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # Nothing is left to send.
        raise
    with response, partial.open("ab" if response.status == HTTPStatus.PARTIAL_CONTENT else "wb") as file:
        version.write_text(response.headers["ETag"] or response.headers["Last-Modified"] or "")
        coming = int(response.headers["Content-Length"] or 0)
        _need_space(partial.parent, coming)
        total = file.tell() + coming
        task = progress.add_task(f"Downloading {partial.name}", total=total, completed=file.tell())
        try:
            while chunk := response.read1(_CHUNK):
                progress.advance(task, file.write(chunk))
        finally:
            progress.remove_task(task)
        if file.tell() < total:
            raise ConnectionError("the connection closed early")


def _fetch(url: str, partial: Path, progress: Progress) -> None:
    failures, furthest = 0, _size(partial)
    while True:
        try:
            return _receive(url, partial, progress)
        except (OSError, HTTPException) as error:
            failures = 0 if _size(partial) > furthest else failures + 1
            furthest = max(furthest, _size(partial))
            if failures == _ATTEMPTS:
                raise UserError(
                    f"{url}: the download failed ({error}). Run the same command again to go on from here."
                ) from error


def _unzip(archive: Path, folder: Path, progress: Progress) -> None:
    """Unpack each file whole or not at all. Files that are already there stay as they are."""
    with ZipFile(archive) as opened:
        for name in opened.namelist():
            steps = PureWindowsPath(name)  # It splits at both kinds of slash, and knows drives.
            if steps.anchor or ".." in steps.parts:
                raise BadZipFile(f"{name} would lie outside the folder")
        members = [m for m in opened.infolist() if not m.is_dir() and not (folder / m.filename).exists()]
        total = sum(member.file_size for member in members)
        _need_space(folder, total)
        task = progress.add_task(f"Unpacking {archive.name}", total=total)
        for member in members:
            partial, target = archive.with_suffix(".member"), folder / member.filename
            with opened.open(member) as source, partial.open("wb") as file:
                shutil.copyfileobj(source, file)
            target.parent.mkdir(parents=True, exist_ok=True)
            partial.replace(target)
            progress.advance(task, member.file_size)


def _download(url: str, folder: Path, work: Path, progress: Progress) -> None:
    archive = work / url.rpartition("/")[2]
    record = archive.with_suffix(".unpacked")
    if record.exists() and all((folder / name).exists() for name in record.read_text("utf-8").splitlines()):
        return
    _fetch(url, archive, progress)
    try:
        _unzip(archive, folder, progress)
    except (BadZipFile, zlib.error, EOFError) as error:
        archive.unlink()
        raise UserError(f"{url}: the archive is damaged ({error}). Run the same command again.") from error
    with ZipFile(archive) as opened:
        names = [member.filename for member in opened.infolist() if not member.is_dir()]
    record.write_text("\n".join(names), "utf-8")
    archive.unlink()


def _wait_for(lock: BaseFileLock, folder: Path) -> AcquireReturnProxy:
    try:
        return lock.acquire(blocking=False)
    except Timeout:
        note(f"Another command is downloading into {folder}. Waiting for it to end.")
        return lock.acquire()


def download_coco(folder: str | Path, progress: bool = True, source: str = COCO) -> Path:
    """Put COCO 2017's train and val images and annotations into `folder`: 20 GB, and twice that meanwhile.

    Example:
        download_coco("data/coco")
    """
    folder = Path(folder).expanduser()
    work = folder / ".download"
    console = Console(stderr=True)
    columns = (TextColumn("{task.description}"), BarColumn(), DownloadColumn(), TimeRemainingColumn())
    try:
        work.mkdir(parents=True, exist_ok=True)
        with (
            _wait_for(FileLock(work / "lock"), folder),
            Progress(*columns, console=console, disable=not progress) as bars,
        ):
            for archive in ARCHIVES:
                _download(f"{source}/{archive}", folder, work, bars)
    except OSError as error:
        raise UserError(f"{folder}: cannot be written ({error.strerror}). Name another folder.") from error
    return folder
