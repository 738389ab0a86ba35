"""Every kernel against the reference, and the reference against a hand-worked case."""

import math

import pytest
import torch

from obj2seq.layers.op import active_kernel, cpu, deformable_attention, library, native, sampling_positions
from obj2seq.layers.op.cuda import CudaKernel
from obj2seq.layers.op.reference import reference_attention
from tests.layers import simulated_cuda

SHAPES = [(7, 9), (4, 5), (2, 3), (1, 1), (1, 4)]
DIFFERENTIABLE = ("value", "reference", "offsets", "logits")
TOLERANCE = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}
GPU = pytest.param(
    "cuda", marks=[pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
)
on_devices = pytest.mark.parametrize("device", ["cpu", GPU])
on_gpu = pytest.mark.parametrize("device", [GPU])


@pytest.fixture(params=["avx512", "avx2", "baseline", "simulated_sm_80", "simulated_sm_90", GPU])
def kernel_device(request, monkeypatch):
    """Routes the op to each kernel in turn, and gives the device to use."""
    if request.param == "cuda":
        assert active_kernel("cuda") == "cuda"
        return "cuda"
    if request.param.startswith("simulated"):
        kernel = CudaKernel(simulated_cuda.launcher(simulated_cuda.build(request.param[-2:])))
    elif request.param in cpu.variants():
        kernel = cpu.CpuKernel(cpu.FOLDER / f"kernel_{request.param}.so")
    else:
        pytest.skip(f"this CPU has no {request.param}")
    monkeypatch.setattr(native, "choose_kernel", lambda device: library.KernelChoice(kernel))
    return "cpu"


def make_inputs(
    device="cpu", dtype=torch.float32, *, levels=4, points=4, channels=32, heads=2, queries=3, width=4,
    image=None, rows=4, batch=2,
):  # fmt: skip
    torch.manual_seed(0)
    shapes, rows = SHAPES[:levels], rows if image is None else len(image)
    real = torch.promote_types(dtype, torch.float32)
    tensors = {
        "value": torch.randn(batch, sum(map(math.prod, shapes)), heads, channels).to(dtype),
        "ratios": 0.5 + torch.rand(batch, levels, 2).to(real) / 2,
        "reference": torch.rand(rows, queries, width).to(real),
        "offsets": (2 * torch.randn(rows, queries, heads, levels, points, 2)).to(dtype),
        "logits": (2 * torch.randn(rows, queries, heads, levels * points)).to(dtype),
    }
    if image is not None:
        tensors["image"] = torch.tensor(image, dtype=torch.int64)
    return {"shapes": shapes, **{name: x.to(device) for name, x in tensors.items()}}


def output_and_gradients(attention, inputs):
    leaves = {name: inputs[name].detach().requires_grad_() for name in DIFFERENTIABLE}
    output = attention(**inputs | leaves)
    # Eighths are exact in every type.
    grad = torch.randint(-8, 9, output.shape, generator=torch.Generator().manual_seed(1)) / 8
    gradients = torch.autograd.grad(output, list(leaves.values()), grad.to(output))
    return {"output": output.detach(), **dict(zip(leaves, gradients, strict=True))}


def assert_matches_reference(inputs, attention=deformable_attention):
    exact = inputs | {name: inputs[name].double() for name in DIFFERENTIABLE}
    expected = output_and_gradients(reference_attention, exact)
    for name, found in output_and_gradients(attention, inputs).items():
        assert found.dtype == inputs.get(name, inputs["value"]).dtype
        scale = max(1.0, expected[name].abs().max().item()) if found.numel() else 1.0
        torch.testing.assert_close(
            found.double(), expected[name], rtol=0, atol=TOLERANCE[found.dtype] * scale,
            msg=lambda text, name=name: f"{name}: {text}",
        )  # fmt: skip


def operator_arguments(inputs):
    for name in DIFFERENTIABLE:
        inputs[name].requires_grad_()
    tensors = [inputs.get(name) for name in ("value", "ratios", "reference", "offsets", "logits", "image")]
    return (*tensors, [side for shape in inputs["shapes"] for side in shape])


@on_devices
def test_a_kernel_was_built(device):
    assert active_kernel(device) == ("cuda" if device == "cuda" else cpu.variants()[0])


@pytest.mark.parametrize("attention", [reference_attention, deformable_attention])
def test_hand_worked_case(attention):
    value = torch.tensor([1.0, 2, 3, 4, 10, 20, 30, 40]).view(1, 8, 1, 1)  # 2 x 4, the right half padding
    shapes, ratios = [(2, 4)], torch.tensor([[[0.5, 1.0]]])
    logits = torch.tensor([3.0, 1.0]).log().view(1, 1, 1, 2)
    offsets = torch.tensor([[0.5, 0.5], [-1.0, -1.0]]).view(1, 1, 1, 1, 2, 2)
    point, box = torch.tensor([[[0.5, 0.5]]]), torch.tensor([[[0.5, 0.5, 1.0, 1.0]]])

    positions = sampling_positions(shapes, ratios, point, offsets)
    assert positions.flatten().tolist() == [0.375, 0.75, 0.0, 0.0]
    # The centre of the cell that holds 20, and the level's corner, three quarters of which is outside.
    assert attention(value, shapes, ratios, point, offsets, logits).item() == pytest.approx(15 + 1 / 16)

    positions = sampling_positions(shapes, ratios, box, offsets)
    assert positions.flatten().tolist() == [0.3125, 0.625, 0.125, 0.25]
    first = 0.25 * (0.25 * 1 + 0.75 * 2) + 0.75 * (0.25 * 10 + 0.75 * 20)
    assert attention(value, shapes, ratios, box, offsets, logits).item() == pytest.approx(0.75 * first + 0.25)


@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
@pytest.mark.parametrize(
    "sizes",
    [
        {},
        {"width": 2, "queries": 19, "rows": 2, "channels": 16},  # enough reads for the packed copy
        {"levels": 1, "points": 1, "channels": 1},
        {"levels": 3, "points": 1, "channels": 64, "heads": 3},
        {"levels": 3, "channels": 24, "width": 2, "image": [1, 0, 1]},
        {"levels": 5, "channels": 7, "heads": 1, "image": [2, 2, 0], "batch": 3},
        {"levels": 2, "points": 19, "channels": 112, "heads": 1, "queries": 1},
        {"levels": 2, "points": 2, "channels": 264, "heads": 1, "queries": 1},
    ],
    ids=str,
)
def test_kernel_matches_reference(kernel_device, dtype, sizes):
    assert_matches_reference(make_inputs(kernel_device, dtype, **sizes))


@pytest.mark.parametrize("name", ["offsets", "logits", "value"])
def test_float32_mixes_with_bfloat16(kernel_device, name):
    inputs = make_inputs(kernel_device, torch.bfloat16)
    assert_matches_reference(inputs | {name: inputs[name].float()})


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("kernel_device", ["avx512", "avx2", "baseline", GPU], indirect=True)
def test_means_of_16_bit_numbers_round_as_in_torch(kernel_device, dtype):
    numbers = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)
    pairs = torch.stack([numbers, numbers.roll(1)]).to(kernel_device)
    inputs = make_inputs(kernel_device, dtype, levels=1, points=1, heads=1, queries=1, rows=1, batch=1)
    inputs |= {"value": pairs.view(1, 2, 1, -1), "shapes": [(1, 2)]}
    inputs["ratios"].fill_(1), inputs["reference"].fill_(0.5), inputs["offsets"].zero_()
    expected = (pairs.float() / 2).sum(0).to(dtype)
    finite = pairs.isfinite().all(0)
    found = deformable_attention(**inputs).flatten()
    assert torch.equal(found[finite], expected[finite])
    assert not found[~finite].isfinite().any()


@pytest.mark.parametrize("attention", [reference_attention, deformable_attention])
def test_each_row_reads_its_image(attention):
    inputs = make_inputs(image=[2, 0, 2, 2, 0], batch=3)
    image = inputs["image"]
    copied = inputs | {"value": inputs["value"][image], "ratios": inputs["ratios"][image], "image": None}
    torch.testing.assert_close(attention(**inputs), attention(**copied))


def test_in_the_reference_no_point_reaches_another_image():
    inputs = make_inputs(image=[1, 1], batch=3, queries=200, width=2)
    inputs["offsets"] *= 3
    inputs["offsets"][0, 0, ..., 1] = math.inf
    expected = reference_attention(**inputs)
    inputs["value"][0::2] = math.nan
    assert torch.equal(reference_attention(**inputs), expected)


def test_the_reference_reads_no_value_on_the_host():
    """The meta device has no values, so whatever would wait for a GPU raises."""
    found = output_and_gradients(reference_attention, make_inputs("meta", image=[1, 0, 1]))
    assert found["output"].shape == (3, 3, 64)


@pytest.mark.parametrize("sizes", [{"rows": 0}, {"image": []}, {"queries": 0}], ids=str)
def test_no_queries(kernel_device, sizes):
    assert_matches_reference(make_inputs(kernel_device, **sizes))


def test_strided_and_unaligned_inputs(kernel_device):
    inputs = make_inputs(kernel_device, image=[1, 1, 0])
    tensors = {name: x for name, x in inputs.items() if name != "shapes"}
    assert_matches_reference(inputs | {name: torch.stack([x, x], -1)[..., 1] for name, x in tensors.items()})
    shifted = {
        name: x.flatten().roll(1).repeat(2)[1 : x.numel() + 1].view_as(x) for name, x in tensors.items()
    }
    assert_matches_reference(inputs | shifted)


def test_broadcast_gradient_and_fixed_reference(kernel_device):
    inputs = make_inputs(kernel_device)
    offsets = inputs["offsets"].requires_grad_()
    found, expected = (
        torch.autograd.grad(attention(**inputs).sum(), offsets)
        for attention in (deformable_attention, reference_attention)
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_extreme_logits(kernel_device):
    inputs = make_inputs(kernel_device)
    inputs["logits"][0] *= 1000
    inputs["logits"][1] -= 1e4
    inputs["logits"][2, ..., ::2] = -math.inf
    assert_matches_reference(inputs)


@pytest.mark.parametrize("name", ["offsets", "reference"])
@pytest.mark.parametrize("distance", [1e4, -3e9, 1e30, math.inf, -math.inf])
def test_far_positions_read_zero_and_get_no_gradient(kernel_device, name, distance):
    inputs = make_inputs(kernel_device, levels=3, width=2, queries=1)
    inputs[name][1, ..., 0] = distance
    found = output_and_gradients(deformable_attention, inputs)
    assert all(x.isfinite().all() for x in found.values())
    assert not any(found[key][1].any() for key in ("output", "reference", "offsets", "logits"))


@pytest.mark.parametrize("name", ["offsets", "reference", "logits"])
def test_nan_reaches_its_own_output_only(kernel_device, name):
    inputs = make_inputs(kernel_device, queries=1)
    inputs[name][1].view(-1)[0] = math.nan
    spoiled = deformable_attention(**inputs).isnan().any(-1)
    assert spoiled.flatten().tolist() == [False, True, False, False]


@on_devices
@pytest.mark.parametrize("width", [2, 4])
def test_gradcheck(device, width):
    inputs = make_inputs(
        device, torch.float64, levels=2, points=2, channels=3, queries=2, width=width, image=[1, 0, 1]
    )
    assert torch.autograd.gradcheck(
        lambda *leaves: deformable_attention(**inputs | dict(zip(DIFFERENTIABLE, leaves, strict=True))),
        [inputs[name].requires_grad_() for name in DIFFERENTIABLE],
        nondet_tol=1e-12 if device == "cuda" else 0,
    )


@on_devices
def test_opcheck(device):
    arguments = operator_arguments(make_inputs(device, image=[1, 0, 1]))
    torch.library.opcheck(native.forward_operator, arguments)
    grad = native.forward_operator(*arguments).detach()
    detached = [x.detach() for x in arguments[:-1]]
    for wants_reference in (False, True):
        torch.library.opcheck(
            native.backward_operator,
            (grad, wants_reference, *detached, arguments[-1]),
            test_utils=("test_schema", "test_faketensor"),
        )


@on_devices
def test_compiles_to_one_graph_that_calls_the_kernel(device):
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    compiled = torch.compile(deformable_attention, fullgraph=True, dynamic=True, backend=backend)
    assert_matches_reference(make_inputs(device), compiled)
    assert native.forward_operator in [node.target for node in graphs[0].graph.nodes]


@on_devices
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("attention", [reference_attention, deformable_attention])
def test_autocast_changes_nothing(device, dtype, attention):
    inputs = make_inputs(device, dtype)
    with torch.autocast(device, torch.bfloat16):
        found = attention(**inputs)
    torch.testing.assert_close(found, attention(**inputs), rtol=0, atol=0)


def test_results_do_not_depend_on_the_thread_count():
    inputs = make_inputs(queries=150, image=[1, 0, 1, 1], batch=3)
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 2, 7):
            torch.set_num_threads(threads)
            results.append(output_and_gradients(deformable_attention, inputs))
    finally:
        torch.set_num_threads(before)
    for other in results[1:]:
        torch.testing.assert_close(other, results[0], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shapes": [(7, 9), (4, 5), (2, 3), (2, 1)]}, "do not make up the 90 tokens"),
        ({"shapes": [(7, 9), (4, 5), (-2, -3), (1, 1)]}, "do not make up"),
        ({"ratios": torch.ones(1, 4, 2)}, r"`ratios` must be \[2, 4, 2\]"),
        ({"logits": torch.ones(4, 3, 2, 15)}, "`logits` must be"),
        ({"reference": torch.ones(4, 3, 3)}, "2 or 4 numbers"),
        ({"reference": torch.ones(3, 3, 2)}, "cannot share 3 rows"),
        ({"image": torch.zeros(4, dtype=torch.int32)}, "`image` must be"),
        ({"image": torch.tensor([0, 1, 2, 0])}, "outside the batch"),
        ({"image": torch.tensor([0, -1, 1, 0])}, "outside the batch"),
    ],
)
def test_inconsistent_arguments_are_refused(change, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        deformable_attention(**make_inputs() | change)


def test_cuda_backward_honours_deterministic_mode():
    arguments = operator_arguments(make_inputs())
    torch.use_deterministic_algorithms(True)
    try:
        with pytest.raises(RuntimeError, match="no deterministic backward"):
            native._backward_cuda(torch.zeros(4, 3, 64), False, *arguments)
    finally:
        torch.use_deterministic_algorithms(False)


class FromFeatureMaps(torch.nn.Module):
    def forward(self, maps, ratios, reference, offsets, logits):
        value = torch.cat([level.flatten(1, 2) for level in maps], 1)
        shapes = [level.shape[1:3] for level in maps]
        return deformable_attention(value, shapes, ratios, reference, offsets, logits)


@pytest.mark.parametrize("width", [2, 4])
def test_onnx_export_runs_at_other_sizes(width, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    onnxruntime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")

    def arguments(shapes, **sizes):
        inputs = make_inputs(levels=2, channels=4, width=width, **sizes)
        maps = [torch.randn(sizes["batch"], *shape, 2, 4) for shape in shapes]
        return maps, *(inputs[name] for name in ("ratios", "reference", "offsets", "logits"))

    free, model = torch.export.Dim.DYNAMIC, FromFeatureMaps().eval()
    rows = {0: free, 1: free}
    program = torch.onnx.export(
        model,
        arguments([(7, 9), (4, 5)], batch=2, rows=6, queries=3),
        dynamic_shapes=([rows | {2: free}] * 2, {0: free}, rows, rows, rows),
        verbose=False,
    )
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    for batch in (1, 3):
        maps, *rest = arguments([(11, 6), (6, 3)], batch=batch, rows=2 * batch, queries=5)
        feed = {port.name: x.numpy() for port, x in zip(session.get_inputs(), maps + rest, strict=True)}
        torch.testing.assert_close(torch.from_numpy(session.run(None, feed)[0]), model(maps, *rest))


@on_devices
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_many_queries_add_to_the_same_tokens(device, dtype):
    inputs = make_inputs(device, dtype, queries=700)
    # The slope jumps at a cell's edge, so keep clear of it: positions fall on odd 32nds of a pixel.
    inputs["reference"] = torch.zeros(4, 700, 2, device=device)
    inputs["offsets"] = ((inputs["offsets"].abs().clamp(max=7) * 16).floor() * 2 + 1) / 32
    assert_matches_reference(inputs)


@on_gpu
def test_cuda_graph_replays_on_new_inputs(device):
    # Capture runs on a side stream, so this also shows that the kernels use torch's current one.
    inputs = make_inputs(device, image=[1, 0, 1])
    names = [name for name in inputs if name != "shapes"]
    samples = tuple(inputs[name].clone().requires_grad_(name in DIFFERENTIABLE) for name in names)
    graphed = torch.cuda.make_graphed_callables(
        lambda *tensors: deformable_attention(**inputs | dict(zip(names, tensors, strict=True))), samples
    )
    changed = inputs | {"value": inputs["value"].flip(1), "offsets": -inputs["offsets"]}
    assert_matches_reference(changed, lambda **given: graphed(*(given[name] for name in names)))


@on_gpu
def test_runs_on_the_last_gpu_and_keeps_the_current_one(device):
    current = torch.cuda.current_device()
    assert_matches_reference(make_inputs(f"{device}:{torch.cuda.device_count() - 1}"))
    assert torch.cuda.current_device() == current
