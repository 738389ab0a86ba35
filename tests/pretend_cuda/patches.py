"""The changes to torch that make the pretend device appear."""

import math
from types import SimpleNamespace

import torch
import torch._dynamo  # It looks for devices when it is imported, and should find none of its own.
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.optim.optimizer import _foreach_supported_types as optimizer_types
from torch.utils._foreach_utils import _foreach_supported_types as clipping_types

from obj2seq.layers.op import attention, library
from tests.pretend_cuda.tensor import DeviceMode, DeviceTensor, wait

_host_attention = F.scaled_dot_product_attention
_init_process_group = dist.init_process_group
_tensor = torch.tensor


def apply(capability, kernel):
    _describe_device(capability)
    for owner in (torch.cuda, torch.accelerator, torch.cuda.Stream, torch.cuda.Event):
        owner.synchronize = lambda *_, **__: wait("synchronize")

    torch.backends.cudnn.enabled = False
    torch._C._set_only_lift_cpu_tensors(True)  # `torch.tensor(..., device=)` then copies with an operator
    torch.autograd.set_multithreading_enabled(False)
    torch.Tensor.pin_memory = lambda tensor: tensor
    torch.tensor = _unpinned_tensor
    optimizer_types.append(DeviceTensor)
    clipping_types.append(DeviceTensor)
    nn.Module._apply = _convert_module
    F.scaled_dot_product_attention = _attention
    dist.init_process_group = lambda backend=None, **options: _init_process_group("gloo", **options)
    _make_inference_mode_plain()

    # The values are on the host, so the CPU's kernel serves the device.
    on_host = library.choose_kernel(torch.device("cpu"))
    on_device = library.KernelChoice(SimpleNamespace(name="cuda") if kernel else None)
    attention.choose_kernel = lambda device: on_device if device.type == "cuda" else on_host
    DeviceMode().__enter__()


def _describe_device(capability):
    properties = SimpleNamespace(
        name="Pretend GPU", major=capability[0], minor=capability[1], total_memory=16 * 2**30
    )
    cuda = torch.cuda
    cuda._lazy_init = lambda: None
    cuda.device_count = lambda: 1
    cuda.get_device_properties = lambda device=None: properties
    cuda.mem_get_info = lambda device=None: (properties.total_memory, properties.total_memory)
    cuda.is_current_stream_capturing = lambda: False
    # Random numbers come from the host's generator.
    cuda.manual_seed = cuda.manual_seed_all = lambda seed: None
    cuda.get_rng_state = lambda device=None: torch.get_rng_state()
    cuda.set_rng_state = lambda state, device=None: torch.set_rng_state(state)


def _unpinned_tensor(data, *, pin_memory=False, **options):
    """`torch.tensor` would ask CUDA for pinned memory directly, with no operator to catch."""
    return _tensor(data, **options)


def _convert_module(module, convert, recurse=True):
    """What `Module.to` calls. As on a GPU, parameters stay the same objects, which optimisers rely on."""
    for child in module.children() if recurse else ():
        child._apply(convert)
    for parameter in module.parameters(recurse=False):
        with torch.no_grad():
            converted = convert(parameter)
        if isinstance(converted, DeviceTensor) != isinstance(parameter, DeviceTensor):
            torch.utils.swap_tensors(parameter, nn.Parameter(converted, parameter.requires_grad))
        elif converted is not parameter:
            parameter.data = converted
    for name, buffer in module._buffers.items():
        module._buffers[name] = None if buffer is None else convert(buffer)
    return module


def _attention(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, **options):
    """One fused operator, as on a GPU, though without dropout. Torch would ask the GPU which one to take."""
    if not isinstance(query, DeviceTensor):
        return _host_attention(query, key, value, attn_mask, dropout_p, is_causal, **options)
    if torch.is_autocast_enabled("cuda"):
        query, key, value = (x.to(torch.get_autocast_dtype("cuda")) for x in (query, key, value))
    if not query.dtype == key.dtype == value.dtype:
        raise RuntimeError("Attention takes queries, keys and values of one type")
    if attn_mask is not None:
        if attn_mask.dtype == torch.bool:
            attn_mask = torch.where(attn_mask, 0.0, -math.inf)
        attn_mask = attn_mask.to(query.dtype)
    fused = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    return fused(query, key, value, is_causal=is_causal, attn_mask=attn_mask, scale=options.get("scale"))[0]


def _make_inference_mode_plain():
    """It becomes `no_grad`, since a tensor subclass cannot make views in inference mode."""

    def enter(context):
        context.had_gradients = torch.is_grad_enabled()
        torch.set_grad_enabled(not context.mode)

    def leave(context, *_):
        torch.set_grad_enabled(context.had_gradients)

    torch.inference_mode.__enter__, torch.inference_mode.__exit__ = enter, leave
