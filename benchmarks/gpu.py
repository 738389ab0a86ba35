"""Time the op beside its peers on a GPU and, given data with COCO's classes and keypoints, training.

python benchmarks/gpu.py [--data DATA] [--batch 4] [--repeats 5] [--no-op]

Where `deformops` is installed (it needs Python 3.12 or 3.13), it is timed too.
"""

import argparse
import importlib.util
import os
import sys
import time
from functools import partial
from itertools import accumulate

import speed_ours as ours
import speed_peers as peer
import torch
from op import CASES, Attention, make_inputs, median_seconds
from speed_inputs import DATA_VARIABLE
from timing import Contender

from obj2seq.layers.op import active_kernel, deformable_attention, sampling_positions
from obj2seq.layers.op.reference import reference_attention

STEPS = 10
PEER = "transformers' Deformable DETR"


def least_traffic(inputs: tuple) -> int:
    """Bytes that both passes must move: inputs read twice, their gradients, the output and its own."""
    value, _, _, reference, offsets, logits = inputs
    output = reference[..., 0].numel() * value[0, 0].nbytes
    sampled = min(value.nbytes, 4 * logits.numel() * value[0, 0, 0].nbytes)
    return 2 * sampled + value.nbytes + 3 * (offsets.nbytes + logits.nbytes) + 2 * output


def deformops(shapes: list[tuple[int, int]], device: str) -> Attention:
    """The kernel that it chooses, with its own softmax. Rows become queries, so no value is copied."""
    from deformops.registry import msda

    sides = torch.tensor(shapes, device=device)
    starts = torch.tensor([0, *accumulate(height * width for height, width in shapes[:-1])], device=device)

    def attend(value, shapes, ratios, reference, offsets, logits):
        positions = sampling_positions(shapes, ratios, reference, offsets)
        positions, weights = (x.reshape(len(value), -1, *x.shape[2:]) for x in (positions, logits))
        return msda(value, sides, starts, positions, weights, softmax=True).view(*reference.shape[:2], -1)

    return attend


def time_op(device: str, batch: int, repeats: int) -> None:
    if not importlib.util.find_spec("deformops"):
        print("`deformops` is not installed, so it is left out.\n")
    print("| Shape | Type | Contender | ms | Times the kernel's | Useful GB/s |\n|---|---|---|--:|--:|--:|")
    for name in ("encoder", "decoder", "predictor"):
        for dtype in ("float32", "bfloat16"):
            torch.compiler.reset()  # or the shapes together would pass the limit on recompiling
            contenders: dict[str, Attention] = {
                "kernel": deformable_attention,
                "reference": reference_attention,
            }
            inputs = make_inputs(CASES[name], getattr(torch, dtype), device, batch)
            if importlib.util.find_spec("deformops"):
                theirs = deformops(CASES[name].shapes, device)
                torch.testing.assert_close(
                    theirs(*inputs), deformable_attention(*inputs), atol=0.05, rtol=0.05
                )
                contenders |= {
                    "deformops": theirs,
                    "compiled deformops": torch.compile(theirs, dynamic=False),
                }
            times = median_seconds(contenders, inputs, backward=True, repeats=repeats, calls=10)
            for contender, seconds in times.items():
                ratio, rate = seconds / times["kernel"], least_traffic(inputs) / seconds / 1e9
                print(f"| {name} | {dtype} | {contender} | {seconds * 1e3:.3f} | {ratio:.1f} | {rate:.0f} |")


def time_steps(contender: Contender) -> tuple[float, float, float]:
    """The seconds of a step, the share of them in which the GPU ran kernels, and the peak gigabytes."""
    torch.cuda.empty_cache()
    step = contender()

    def run(steps: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(steps):
            step()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / steps

    run(3)
    torch.cuda.reset_peak_memory_stats()
    seconds = run(STEPS)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        run(1)
    busy = sum(event.self_device_time_total for event in profile.key_averages()) / 1e6
    return seconds, busy / seconds, torch.cuda.max_memory_allocated() / 1e9


def time_training(batch: int) -> None:
    """Steps on one batch, so without the loader."""
    large, square = (1344, 800), (640, 640)
    presets = [("small", ours.ALL, square), ("base", ours.ALL, square), ("paper-multitask", ours.ALL, large)]
    contenders: dict[str, Contender] = {
        name: partial(ours.train, name, tasks, size, batch, "bf16", device="cuda")
        for name, tasks, size in [*presets, ("paper-r50", ours.BOXES, large)]
    }
    for precision in ("fp32", "bf16"):
        contender = partial(peer.train, "deformable-detr", large, batch, precision == "bf16", "cuda")
        contenders[f"{PEER}, {precision}"] = contender
    torch.set_float32_matmul_precision("high")  # for the peer's float32; ours trains in bfloat16
    print("\n| Model | Images/s | GB | GPU busy |\n|---|--:|--:|--:|")
    rates = {}
    for name, contender in contenders.items():
        seconds, busy, gigabytes = time_steps(contender)
        rates[name] = batch / seconds
        print(f"| {name} | {rates[name]:.1f} | {gigabytes:.1f} | {busy:.0%} |")
    best_peer = max(rate for name, rate in rates.items() if name.startswith(PEER))
    print(f"\npaper-r50 trains at {rates['paper-r50'] / best_peer:.2f} times the best speed of {PEER}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--no-op", action="store_true", help="time only training")
    options = parser.parse_args()
    if not torch.cuda.is_available() or active_kernel("cuda") != "cuda":
        sys.exit("This benchmark needs a GPU and the CUDA kernel; see docs/op.md.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, batch {options.batch}\n")
    if not options.no_op:
        time_op("cuda", options.batch, options.repeats)
    if options.data:
        os.environ[DATA_VARIABLE] = options.data
        time_training(options.batch)


if __name__ == "__main__":
    main()
