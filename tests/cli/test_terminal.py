import subprocess
import sys

import pytest

from obj2seq.cli import main
from obj2seq.cli.tables import print_line, print_scores, print_table
from obj2seq.engine.terminal import note, printable, some, tracked

NAME = "a\x1b[31m\x07\r\x9b\u202e\u2066\udcffb"
SHOWN = r"a\x1b[31m\x07\r\x9b\u202e\u2066\udcffb"


def test_only_what_a_terminal_would_obey_is_spelled_out():
    assert printable(NAME) == some([NAME]) == SHOWN
    ordinary = "猫 קטן می\u200cخرم é 👩\u200d🔬 C:\\data [red]"
    assert printable(ordinary) == ordinary
    assert (printable("a\nb"), printable("a\nb", keep_lines=True)) == (r"a\nb", "a\nb")


def test_names_in_lines_tables_notes_and_errors_stay_text(capsys, tmp_path):
    print_line(f"{NAME}\n")
    print_table([NAME], [[NAME]])
    print_scores({NAME: {"AP": 1.0}})
    note(NAME)
    with pytest.raises(SystemExit):
        main(["check", str(tmp_path / NAME)])
    out, err = capsys.readouterr()
    assert (out.count(SHOWN), out.count("\n"), err.count(SHOWN)) == (4, 4, 2)
    assert "\x1b" not in out + err


def test_a_name_in_a_progress_bar_stays_text(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert list(tracked([1], "{x}\x1b[5m", 1)) == [1]
    assert r"{x}\x1b[5m" in capsys.readouterr().err


def test_names_in_logs_and_warnings_stay_text():
    code = (
        "import logging, warnings; from obj2seq.engine.terminal import make_logs_printable as make; make();"
        f"name = {NAME!a}; logging.getLogger('any').warning('%s', name); warnings.warn(name)"
    )
    err = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stderr
    assert err.count(SHOWN) == 2 and "\x1b" not in err
