from types import SimpleNamespace

import pytest
from rich.console import Console

import obj2seq
from obj2seq.tasks import hookimpl
from obj2seq.training.callbacks.display import ProgressDisplay


class Recorder(obj2seq.Callback):
    def __init__(self):
        self.events = []

    def __getattribute__(self, name):
        if name in vars(obj2seq.Callback) and not name.startswith("_"):
            return lambda *arguments: self.events.append((name, *arguments[1:]))
        return super().__getattribute__(name)


def test_a_callback_sees_every_moment_in_order_and_changes_nothing(runs, finished, tmp_path):
    recorder = Recorder()
    scores = runs.train(tmp_path, callbacks=[recorder])
    assert runs.same(tmp_path, finished)
    names = [name for name, *_ in recorder.events if name not in ("on_losses", "on_log")]
    assert names == ["on_start", *["before_step", "after_step"] * 5, "on_validation", "on_end", "close"]
    assert [event[1] for event in recorder.events if event[0] == "on_log"] == runs.history(tmp_path)
    assert recorder.events[-2] == ("on_end", scores)


def test_a_plugins_callback_keeps_its_state_over_a_stop_and_ends_the_run_early(runs, tmp_path):
    class Counter(obj2seq.Callback):
        def after_step(self, run):
            assert all((own.grad is not None) == own.requires_grad for own in run.network.parameters())
            run.state["steps"] = run.state.get("steps", 0) + 1
            if run.state["steps"] == 3:
                run.end_early()

    class Plugin:
        @hookimpl
        def obj2seq_callbacks(self):
            return [Counter()]

    runs.stopped(tmp_path, 2, plugins=[Plugin()])
    assert "detection" in runs.train(tmp_path, plugins=[Plugin()])
    assert runs.history(tmp_path)[-1]["step"] == 3
    assert not (tmp_path / "state.safetensors").exists()


def test_callbacks_are_closed_after_an_error_and_a_class_is_no_callback(runs, tmp_path):
    class Failing(obj2seq.Callback):
        def before_step(self, run):
            raise KeyError("mine")

    recorder = Recorder()
    with pytest.raises(KeyError, match="mine"):
        runs.train(tmp_path, callbacks=[Failing(), recorder])
    assert recorder.events == [("on_start",), ("close",)]
    with pytest.raises(obj2seq.UserError, match="no instance"):
        runs.train(tmp_path, callbacks=[Failing])


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_is_a_bar_on_a_terminal_and_a_few_plain_lines_elsewhere(monkeypatch, capsys, terminal):
    monkeypatch.setattr(Console, "is_terminal", terminal)
    monkeypatch.setenv("TERM", "xterm")
    display, recipe = ProgressDisplay(), SimpleNamespace(train=SimpleNamespace(epochs=None))
    for second in range(30):
        progress = SimpleNamespace(share=second / 100, seconds=second)
        run = SimpleNamespace(recipe=recipe, progress=progress, epoch=1, seconds_left=100 - second)
        display.on_losses(run, {"box.l1": 1})
    display.on_validation(run, {"[bold]cat\x1b": {"AP": 1}})
    display.close()
    shown = capsys.readouterr().err
    assert r"[bold]cat\x1b" in shown
    if terminal:
        assert "━" in shown and "0:01:11 left" in shown
    else:
        lines = ["  0% epoch 1.0, loss 1.000, 0:01:40 left", " 20% epoch 1.0, loss 1.000, 0:01:20 left"]
        assert shown.splitlines()[:-1] == lines
