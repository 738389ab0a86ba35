"""What `test_processes.py` runs in two processes, and for comparison in one."""

import json
import os
import signal
import sys
from dataclasses import replace
from functools import reduce
from operator import add
from pathlib import Path

import torch

from obj2seq.checkpoints import locate
from obj2seq.core.network import Network
from obj2seq.data.augment import Augment
from obj2seq.data.dataset import open_dataset
from obj2seq.data.samples import TrainingData
from obj2seq.engine.processes import Processes
from obj2seq.inference.model import Model
from obj2seq.tasks.registry import Registry
from obj2seq.training import train
from obj2seq.training.validation import Validator
from tests.training.conftest import trainer_of

CASES = ("as they come", "no people", "no objects", "learning norms")


def without(batch, images, classes):
    """The batch as if these of its images had none of these classes."""
    targets = batch.targets
    gone = torch.zeros_like(targets.present)
    gone[images, classes] = True
    kept = ~gone[targets.image, targets.objects.classes]
    flags = {"present": targets.present & ~gone, "absent": targets.absent | gone}
    return replace(
        batch, targets=replace(targets, objects=targets.objects[kept], image=targets.image[kept], **flags)
    )


def measure(model, data, processes, accumulation=1):
    """Per case the gradients and the norms' statistics of five images, whose last two lack something."""
    registry, results = Registry(), {}
    splits = open_dataset(data, registry).splits
    own = torch.arange(5).tensor_split(processes.count)[processes.rank]
    for case in CASES:
        checkpoint = locate.load(model, registry)
        network = checkpoint.network
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d) and case != "learning norms":
                module.requires_grad_(False)
        samples = TrainingData([splits["train"]], [1], network.schema, checkpoint.resize, Augment(), 0)
        lacking = {"no people": network.schema.index["person"], "no objects": slice(None)}.get(case, slice(0))
        batches = [
            without(samples.batch(part.tolist()), part >= 3, lacking)
            for part in own.tensor_split(accumulation)
        ]
        trainer = trainer_of(network, processes, batch_size=5)
        divisors = reduce(add, (network.divisors(batch.targets) for batch in batches))
        for _ in range(2):  # After its first pass DDP sorts its buckets.
            trainer.backward(0, batches, divisors.with_values(processes.sum(divisors.as_tensor())))
        gradients = {name: parameter.grad.clone() for name, parameter in trainer.parameters.items()}
        results[case] = gradients | dict(network.named_buffers())
    validation = Validator(
        [splits["train"]], network.schema, registry, processes, network.schema.names, []
    ).run(Model(locate.load(model, registry), "cpu", "fp32"), lambda: False)
    return results | {"scores": validation.scores, "records": validation.first_records}


def disturbed(job, name, disturb):
    """Train, with `disturb` applied to the second process's loss in its second step."""
    original, calls = Network.forward, []

    def forward(network, *arguments):
        calls.append(None)
        losses = original(network, *arguments)
        hit = len(calls) == 2 and os.environ["RANK"] == "1"
        return replace(losses, total=disturb(losses.total)) if hit else losses

    Network.forward = forward
    try:
        return train(
            job["data"], Path(job["out"], name), "nano", epochs=2, settings=job["settings"], precision="fp32"
        )
    except SystemExit as stop:
        return stop.code
    finally:
        Network.forward = original


def main():
    job = json.loads(sys.argv[1])
    processes = Processes("cpu", "fp32")
    results = measure(job["model"], job["data"], processes) | {"world size": processes.count}
    results["not finite"] = disturbed(job, "not finite", lambda total: total + torch.nan)
    results["signalled"] = disturbed(
        job, "signalled", lambda total: signal.raise_signal(signal.SIGTERM) or total
    )
    torch.save(results, Path(job["out"], f"{processes.rank}.pt"))
    processes.gather(None)
    disturbed(job, "failing", lambda total: 1 / 0)


if __name__ == "__main__":
    main()
