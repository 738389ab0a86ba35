"""Runs the blocks of the README and the docs that are marked `run`, a page at a time, in an empty folder."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [page for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))] if page.is_file()]
BLOCK = re.compile(r"^```(bash|python) run\n(.*?)^```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\(([^)#:\s]+)(?:#[^)]*)?\)")

# A page's Python blocks share their variables, as they do in a reader's session.
DRIVER = """
import json, subprocess, sys

variables = {"__name__": "__main__"}
for language, code in json.loads(sys.argv.pop()):
    if language == "bash":
        subprocess.run(["bash", "-euo", "pipefail", "-c", code], check=True)
    else:
        exec(code, variables)
"""


def run_blocks(text, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return subprocess.run(
        [sys.executable, "-c", DRIVER, json.dumps(BLOCK.findall(text))],
        cwd=folder,
        env=os.environ | {"PATH": path, "ORT_DISABLE_TELEMETRY": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(text_of(p))], ids=lambda page: page.name)
def test_marked_blocks_run(page, tmp_path):
    finished = run_blocks(text_of(page), tmp_path)
    assert finished.returncode == 0, finished.stdout + finished.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_mark_is_mistyped_and_links_lead_somewhere(page):
    text = text_of(page)
    assert len(re.findall(r"^\s*```\w* +run", text, re.MULTILINE)) == len(BLOCK.findall(text))
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", text, flags=re.DOTALL)
    assert [link for link in LINK.findall(prose) if not (page.parent / link).exists()] == []


def test_blocks_share_state_and_a_failure_shows(tmp_path):
    page = (
        "```python run\nword = 'kept'\n```\n```bash run\necho shell > a.txt\n```\n```bash\nexit 1\n```\n"
        "```python run\nprint(word, open('a.txt').read())\n```\n"
    )
    assert run_blocks(page, tmp_path).stdout == "kept shell\n\n"
    assert run_blocks("```bash run\nfalse | cat\ntrue\n```\n", tmp_path).returncode != 0


@pytest.fixture(scope="module")
def reference():
    return SimpleNamespace(**runpy.run_path(ROOT / "docs/write_reference.py"))


def test_the_reference_is_what_the_code_says(reference):
    assert text_of(reference.PAGE) == reference.page(), "run: python docs/write_reference.py"


def test_every_public_member_is_documented(reference):
    entries = [
        (name, own) for _, name, entry in reference.public_entries() for own in (entry, *entry.members)
    ]
    assert len(entries) > 200
    assert [f"{name}: {entry.signature}" for name, entry in entries if not entry.text] == []
