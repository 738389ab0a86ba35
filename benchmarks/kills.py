"""Kill training runs at random moments, resume them, and compare their weights with an undisturbed run's.

    python benchmarks/kills.py [--kills 50] [--per-run 13] [--seed 0]

Every other run has two processes. A tiny model saves after each step. All processes are forked from one
that has imported everything, which saves seconds a kill. It needs Linux or macOS.
"""

import argparse
import json
import multiprocessing
import os
import random
import resource
import signal
import socket
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

OPTIONS = {
    "run_file": Path(__file__).with_name("tiny.yaml"),
    "settings": {"augment.mosaic": 0.5, "train.save_minutes": 0},
    "device": "cpu",
    "precision": "fp32",
}
IMAGES = 10  # No multiple of the batch, so that steps straddle epochs.
PRELOADED = ["obj2seq.training", "obj2seq.viz.report", "timm", "torch._dynamo", "torch.optim"]
SIGNALS = {"SIGKILL": signal.SIGKILL, "SIGTERM": signal.SIGTERM, "SIGINT": signal.SIGINT}
MID_FILE, BETWEEN_FILES = "in the middle of a file", "between the files of a save"
PATIENCE = 600  # seconds after which a process counts as hanging

forks = multiprocessing.get_context("forkserver")


@dataclass(frozen=True)
class Run:
    data: Path
    out: Path
    processes: int
    epochs: int


def die_while_saving(way: str, chance: float) -> None:
    """A signal from outside would rarely meet a save's few milliseconds, so the process brings it on."""
    operations = 8 + int(chance * 24)

    def count(event: str, arguments: tuple) -> None:
        nonlocal operations
        if event in ("open", "os.rename") and str(arguments[0]).endswith(".partial"):
            operations -= 1
            if operations == 0 and way == BETWEEN_FILES:
                os.kill(os.getpid(), signal.SIGKILL)
            elif operations == 0:
                size = int(1000 + 200_000 * chance)
                signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    sys.addaudithook(count)


def work(run: Run, rank: int, port: int, way: str | None, chance: float) -> None:
    from obj2seq.training import train

    with open(f"{run.out}.log", "w") as log:  # noqa: PTH123
        os.dup2(log.fileno(), 2)
    if run.processes > 1:
        ranks = {
            "RANK": rank,
            "LOCAL_RANK": rank,
            "WORLD_SIZE": 2,
            "LOCAL_WORLD_SIZE": 2,
            "MASTER_PORT": port,
        }
        os.environ.update({key: str(value) for key, value in ranks.items()}, MASTER_ADDR="127.0.0.1")
    if rank == 0 and way in (MID_FILE, BETWEEN_FILES):
        die_while_saving(way, chance)
    train(run.data, run.out, "nano", epochs=run.epochs, **OPTIONS)


def sit(run: Run, way: str | None = None, chance: float = 0, delay: float = 0) -> bool:
    """Start the run's command, and disturb one of its processes. Whether that cut the sitting short."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    steps_before = saved_step(run)
    workers = [forks.Process(target=work, args=(run, r, port, way, chance)) for r in range(run.processes)]
    for worker in workers:
        worker.start()
    victim = random.choice(workers)
    if way in SIGNALS:
        # Mostly once steps are being taken, since starting up would otherwise get most of the kills.
        while chance > 0.15 and victim.is_alive() and saved_step(run) == steps_before:
            time.sleep(0.02)
        victim.join(delay)
        if victim.is_alive():
            os.kill(victim.pid, SIGNALS[way])
            victim.join(PATIENCE)
            if saved_step(run) == steps_before:  # They may not have met yet; a launcher would end the other.
                for worker in workers:
                    worker.kill()
    for worker in workers:
        worker.join(PATIENCE)
        if worker.is_alive():
            for other in workers:
                other.kill()
            sys.exit(f"{run.out}: a process hangs.")
    codes = [worker.exitcode for worker in workers]
    log = Path(f"{run.out}.log")
    disturbed = way and (min(codes) < 0 or way in ("SIGTERM", "SIGINT"))
    if any(codes) and not disturbed:
        sys.exit(f"{run.out}: failed by itself, with {codes}:\n{log.read_text()}")
    if saved_step(run) < steps_before:
        sys.exit(f"{run.out}: a save was lost.")
    return any(codes)


def saved_step(run: Run) -> float:
    """From the header of the state, which must be whole whenever it exists. Infinite for a finished run."""
    try:
        with (run.out / "state.safetensors").open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    except FileNotFoundError:
        return float("inf") if (run.out / "report.html").exists() else 0
    return json.loads(header["__metadata__"]["progress"])["step"]


def weights(run: Run) -> dict[str, bytes]:
    from safetensors.numpy import load_file

    return {name: array.tobytes() for name, array in load_file(run.out / "last/model.safetensors").items()}


def write_data(folder: Path) -> None:
    from obj2seq.data.scenes import write_scenes

    write_scenes(folder, train=IMAGES, val=1, panoptic=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--per-run", type=int, default=13, help="the most kills that one run suffers")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    random.seed(options.seed)
    os.environ.update(OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo" if sys.platform == "linux" else "lo0")
    forks.set_forkserver_preload(PRELOADED)
    ways, kills, runs = [*SIGNALS, MID_FILE, BETWEEN_FILES], Counter(), 0
    epochs = options.per_run + 1

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["OBJ2SEQ_CACHE"] = name
        (writer := forks.Process(target=write_data, args=(folder / "data",))).start()
        writer.join()
        expected, step_seconds = {}, {}
        for processes in (1, 2):
            sit(run := Run(folder / "data", folder / f"undisturbed-{processes}", processes, epochs))
            last = json.loads((run.out / "history.jsonl").read_text().splitlines()[-1])
            expected[processes], step_seconds[processes] = weights(run), last["seconds"] / last["step"]
        while kills.total() < options.kills:
            run = Run(folder / "data", folder / f"run-{runs}", 1 + runs % 2, epochs)
            for _ in range(min(options.per_run, options.kills - kills.total())):
                way, delay = (
                    ways[kills.total() % len(ways)],
                    random.uniform(0, 2 * step_seconds[run.processes]),
                )
                if sit(run, way, random.random(), delay):
                    kills[run.processes, way] += 1
                if (run.out / "last/config.json").exists():
                    weights(run)
                if saved_step(run) == float("inf"):
                    break
            sit(run)
            if weights(run) != expected[run.processes]:
                sys.exit(f"{run.out}: its weights differ from those of the undisturbed run.")
            if left := list(run.out.rglob("*.partial")):
                sys.exit(f"{run.out}: left {left} behind.")
            runs += 1

    for (processes, way), count in sorted(kills.items()):
        print(f"{count:3} x {way}, {processes} process{'es' * (processes > 1)}")
    print(f"{kills.total()} kills in {runs} runs: all resumed, and ended with the same weights, bit for bit.")


if __name__ == "__main__":
    main()
