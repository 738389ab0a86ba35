"""Each option of `accelerate launch` has its effect or is refused."""

import json

import pytest
import torch

import obj2seq
from obj2seq.checkpoints import presets
from obj2seq.engine import interfaces, launcher
from obj2seq.engine.processes import Processes
from obj2seq.training import defaults
from tests.training.conftest import trainer_of


@pytest.fixture
def launched(monkeypatch, tmp_path):
    """Gives this process the command line and the environment that the launcher would."""
    from accelerate.commands import launch
    from accelerate.utils.launch import prepare_simple_launcher_cmd_env

    for module in ("launch", "config"):
        monkeypatch.setattr(
            f"accelerate.commands.{module}.default_config_file", str(tmp_path / "absent.yaml")
        )

    def pretend(*options):
        arguments = [*map(str, options), "-m", "obj2seq", "train", "--mixed_precision", "fp8"]
        completed = launch._validate_launch_command(launch.launch_command_parser().parse_args(arguments))[0]
        for name, value in prepare_simple_launcher_cmd_env(completed)[1].items():
            if name.startswith("ACCELERATE_"):
                monkeypatch.setenv(name, value)
        monkeypatch.setattr(launcher, "_typed_arguments", lambda: arguments)

    return pretend


class Watcher(obj2seq.Callback):
    def on_start(self, run):
        self.run, self.passes = run, []
        run.network.register_forward_hook(self.note)

    def note(self, network, arguments, losses):
        self.passes.append(len(arguments[0].names))

    def after_step(self, run):
        trained = [parameter for parameter in run.network.parameters() if parameter.requires_grad]
        self.norm = torch.nn.utils.get_total_norm([parameter.grad for parameter in trained])
        run.end_early()


def watch(runs, out, changes=None, precision="auto"):
    runs.train(out, changes, precision=precision, callbacks=[watcher := Watcher()])
    return watcher


@pytest.mark.parametrize(
    "command",
    [
        "/bin/python3 /venv/bin/accelerate launch",
        "python -m accelerate.commands.launch",
        "python -m accelerate.commands.accelerate_cli launch",
        "python accelerate-launch",
        "accelerate.exe launch",
    ],
)
def test_the_launcher_is_known_in_each_spelling(command):
    assert launcher.launch_arguments([*command.split(), "--cpu", "a.py"]) == ["--cpu", "a.py"]
    assert launcher.launch_arguments(["bash", "-c", command]) is None


def test_accumulation_clipping_and_precision_have_their_effect(launched, runs, tmp_path):
    launched("--gradient_accumulation_steps", 4, "--gradient_clipping", 0.02, "--mixed_precision", "no")
    seen = watch(runs, tmp_path)
    assert seen.passes == [1, 1, 1, 1]
    assert float(seen.norm) == pytest.approx(0.02, rel=1e-3)
    assert seen.run.processes.dtype == torch.float32


def test_our_own_options_win_and_the_run_says_so(launched, runs, tmp_path, capsys):
    launched("--gradient_accumulation_steps", 4, "--mixed_precision", "bf16")
    seen = watch(runs, tmp_path, {"train.accumulation": 2}, "fp32")
    assert (seen.passes, seen.run.processes.dtype) == ([2, 2], torch.float32)
    assert capsys.readouterr().err.count("takes the place of the launcher's") == 2


@pytest.mark.parametrize(
    ("options", "configured", "dtype"),
    [
        ([], None, torch.bfloat16),
        (["--mixed_precision", "no"], None, torch.float32),
        (["--mixed-precision=bf16"], "no", torch.bfloat16),
        ([], "no", torch.float32),
    ],
)
def test_precision_is_ours_to_choose_only_where_nobody_gave_one(
    launched, monkeypatch, tmp_path, options, configured, dtype
):
    monkeypatch.setattr("obj2seq.engine.device._has_native_bfloat16", lambda device: True)
    if configured:
        content = {"compute_environment": "LOCAL_MACHINE", "distributed_type": "NO", "num_processes": 1}
        (config := tmp_path / "config.yaml").write_text(json.dumps(content | {"mixed_precision": configured}))
        options = [*options, "--config_file", config]
    launched(*options)
    assert Processes("cpu", training=True).dtype == dtype


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--cpu", "--num_processes", 2], "started only 1"),
        (["--mixed_precision", "fp16"], "fp16 needs a GPU"),
        (["--zero_stage", 2], "--zero_stage"),
        (["--fsdp_version", 2], "--fsdp_version"),
        (["--fp8_margin", 1], "--fp8_margin"),
        (["--gradient_accumulation_steps", 0], "a number from 1"),
    ],
)
def test_what_cannot_be_honoured_is_refused(launched, options, message):
    launched(*options)
    with pytest.raises(obj2seq.UserError, match=message):
        Processes("cpu", training=True)


@pytest.mark.parametrize("variable", ["FSDP", "DEEPSPEED", "MEGATRON_LM"])
def test_sharding_is_refused(monkeypatch, variable):
    monkeypatch.setenv(f"ACCELERATE_USE_{variable}", "true")
    with pytest.raises(obj2seq.UserError, match="Sharded"):
        Processes("cpu", training=True)


def test_a_dynamo_backend_compiles_the_fixed_shapes_once(launched, tiny_network, schema_of, scene_batch):
    from torch._dynamo.utils import counters

    def losses():
        network = tiny_network("nano", schema_of(["detection", "pose"]))
        trainer = trainer_of(network, Processes("cpu", "fp32", training=True))
        batches = [scene_batch(network.schema, images) for images in ([0, 1], [2, 3], [4, 5])]
        outcomes = [trainer.step(0, [batch], network.divisors(batch.targets), 1) for batch in batches]
        return [float(outcome.batches[0].total) for outcome in outcomes], len(network.fixed_shape_modules())

    plain, _ = losses()
    launched("--dynamo_backend", "eager", "--dynamo_use_fullgraph")
    torch.compiler.reset()
    counters.clear()
    compiled, modules = losses()
    assert counters["stats"]["unique_graphs"] == modules > 0
    assert compiled == pytest.approx(plain, rel=1e-3)


def recipe_for(processes, device="cuda", images=100_000, typed=None, preset="small"):
    given = presets.merge(presets.read(preset), {"train": typed or {}})
    keys = [f"train.{key}" for key in typed or {}]
    data = defaults.DataStatistics(images, 480, 4 / 3, 0.07)
    return defaults.complete(given, data, torch.device(device), processes, keys)


def test_a_derived_batch_grows_with_the_devices_and_the_rate_follows():
    one, four = (recipe_for(processes).train for processes in (1, 4))
    assert (one.batch_size, four.batch_size) == (16, 64)
    assert (one.lr, four.lr, four.warmup) == (0.003, 0.006, 2 * one.warmup)
    assert recipe_for(4, images=600).train.batch_size == 32
    assert recipe_for(4, typed={"lr": 0.001}).train.lr == 0.001


def test_a_given_batch_stays_global():
    given, published = recipe_for(4, typed={"batch_size": 8}).train, recipe_for(8, preset="paper-r50")
    assert (given.batch_size, given.lr) == (8, 0.003)
    assert (published.train.batch_size, published.train.lr) == (16, 2e-4)
    assert published.augment.pad_multiple == 128
    assert recipe_for(1, "cpu", preset="paper-r50").augment.pad_multiple == 1


def test_a_first_machine_that_knows_itself_by_loopback_learns_its_address_from_the_others(monkeypatch):
    store = torch.distributed.HashStore()
    store.set("1", "192.0.2.8")
    monkeypatch.setenv("MASTER_ADDR", "first")
    monkeypatch.setattr(interfaces, "_own_address", {"first": "127.0.0.1", "192.0.2.8": "192.0.2.7"}.get)
    assert interfaces._shared_address(store, 0, 2) == "192.0.2.7"
