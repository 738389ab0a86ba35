"""The pretend device's tensors, and how an operator runs on them."""

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _create_work_from_future
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.pretend_cuda.counts import callers, record, source_line

DEVICE = torch.device("cuda", 0)

_ALLOCATIONS = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_NO_WORK = _ALLOCATIONS | {"_unsafe_view", "_local_scalar_dense", "lift_fresh", "_reshape_alias"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_PRODUCTS = {"convolution", "convolution_backward", "mm", "addmm", "bmm", "baddbmm"}
_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}

_downloads = []  # (host tensor, its values) of copies that the host has not waited for yet


class DeviceTensor(torch.Tensor):
    """Has no memory of its own. Its values are in `host`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        tensor = cls._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=DEVICE
        )
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, arguments=(), keywords=None):
        return _dispatch(operator, arguments, keywords or {})

    def __repr__(self):
        return f"DeviceTensor({self.host})"

    def __format__(self, specification):
        return format(self.item(), specification) if self.ndim == 0 else repr(self)

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        torch._C.TensorBase.data.__set__(self, other)
        self.host = other.host

    def data_ptr(self):
        return self.host.data_ptr()

    def untyped_storage(self):
        return self.host.untyped_storage()

    def tolist(self):
        wait("tolist")
        return self.host.tolist()


class DeviceMode(TorchDispatchMode):
    """Catches the operators that make a device tensor from none, such as `zeros` and `to`."""

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        return _dispatch(operator, arguments, keywords or {})


def wait(reason):
    record("waits", reason)
    with no_dispatch():
        while _downloads:
            target, values = _downloads.pop(0)
            target.copy_(values)


def _on_device(tensor):
    return isinstance(tensor, DeviceTensor)


def _unwrapped(tree):
    return tree_map_only(DeviceTensor, lambda tensor: tensor.host, tree)


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _refuse(reason):
    raise RuntimeError(f"{reason}, at {source_line()}")


def _dispatch(operator, arguments, keywords):
    if operator.namespace == "c10d":
        return _communicate(operator, arguments, keywords)
    name = operator.overloadpacket.__name__
    if name == "is_pinned":  # All host memory passes for pinned.
        return not _on_device(arguments[0])
    if keywords.get("pin_memory"):
        keywords = keywords | {"pin_memory": False}
    inputs, target = _tensors((arguments, keywords)), keywords.get("device")
    to_device = target is not None and target.type == "cuda"
    if not to_device and not any(map(_on_device, inputs)):
        return operator(*arguments, **keywords)

    is_copy = name in ("_to_copy", "copy_")
    if name in _PRODUCTS and len({tensor.dtype for tensor in inputs}) > 1:
        _refuse(f"`{name}` takes one type, not {[tensor.dtype for tensor in inputs]}")
    if not is_copy:
        _check_devices(name, arguments, inputs)
        _note_waits(operator, name, arguments, keywords)
    if to_device:
        keywords = keywords | {"device": torch.device("cpu")}
    result = _compute(operator, name, *_unwrapped((arguments, keywords)))
    if launches := _launches(operator, name, arguments, result):
        record("operators", name, launches)

    if torch.Tag.inplace_view in operator.tags:
        return _reshape_in_place(operator, arguments, keywords)
    # An operator that works in place gives back the very tensors that it was given.
    writes = any(output.alias_info and output.alias_info.is_write for output in operator._schema.returns)
    if writes:
        given = {id(_unwrapped(tensor)): tensor for tensor in inputs}
        result = tree_map_only(torch.Tensor, lambda tensor: given[id(tensor)], result)
    elif to_device or target is None:
        result = tree_map_only(torch.Tensor, DeviceTensor, result)
    if name == "copy_":
        _note_copy(arguments[1], result, non_blocking=len(arguments) > 2 and arguments[2])
    elif is_copy:
        _note_copy(arguments[0], result, keywords.get("non_blocking"))
    return result


def _check_devices(name, arguments, inputs):
    """Raise where CUDA would. It takes single numbers from the host, and indices."""
    if name in _INDEXING:
        if not _on_device(arguments[0]):
            _refuse("A host tensor is indexed by a device tensor")
        inputs = _tensors(arguments[2:])
    takes_shape_only = name.endswith("_like") or name.startswith("new_")
    if not takes_shape_only and any(tensor.ndim and not _on_device(tensor) for tensor in inputs):
        _refuse(f"`{name}` mixes host and device tensors")
    if name in ("native_layer_norm", "native_group_norm") and len({tensor.dtype for tensor in inputs}) > 1:
        _refuse(f"On CUDA `{name}` takes one type, not {[tensor.dtype for tensor in inputs]}")


def _note_waits(operator, name, arguments, keywords):
    if name in _INDEXING:
        for index in _tensors(arguments[1]):
            if not _on_device(index) or index.dtype == torch.bool:
                wait("boolean index" if _on_device(index) else "index on the host")
    elif _READS_VALUES.intersection(operator.tags) and keywords.get("output_size") is None:
        wait(name)


def _note_copy(source, target, non_blocking):
    if _on_device(source) == _on_device(target):
        return
    if not non_blocking:
        wait("upload" if _on_device(target) else "download")
    elif _on_device(source):
        # The values arrive at the next wait. Whoever reads them sooner gets rubbish, as on a GPU.
        _downloads.append((target, target.detach().clone()))
        target.detach().fill_(torch.nan if target.is_floating_point() else 111)


def _compute(operator, name, arguments, keywords):
    if name in _PRODUCTS and (dtype := arguments[0].dtype).itemsize == 2:
        # A GPU sums these in float32 too, and many CPUs are very slow in 16 bits.
        widened = tree_map_only(torch.Tensor, torch.Tensor.float, arguments)
        return tree_map_only(torch.Tensor, lambda tensor: tensor.to(dtype), operator(*widened, **keywords))
    # Only CUDA's softmax can widen float16 as it goes.
    if name in ("_softmax", "_log_softmax") and arguments[2]:
        return operator(arguments[0].float(), arguments[1], False)
    if name in ("_softmax_backward_data", "_log_softmax_backward_data"):
        return operator(*arguments[:3], arguments[0].dtype).to(arguments[3])
    return operator(*arguments, **keywords)


def _launches(operator, name, arguments, result):
    if operator.is_view or name in _NO_WORK or torch.Tag.inplace_view in operator.tags:
        return 0
    if name == "copy_" and arguments[0] is arguments[1]:
        return 0
    if (outputs := _tensors(result)) and not any(output.numel() for output in outputs):
        return 0
    if name == "convolution_backward":
        return sum(arguments[-1])
    if name == "deformable_attention_backward":  # clearing, the kernel, and rounding each 16-bit sum
        value, logits = arguments[2], arguments[6]
        return 2 + (value.itemsize == 2) + (logits.itemsize == 2)
    return 1


def _reshape_in_place(operator, arguments, keywords):
    """Give the wrapper the shape that its values now have, by running the operator's meta kernel on it."""
    with no_dispatch(), torch._C._PreserveDispatchKeyGuard():
        torch._C._set_meta_in_tls_dispatch_include(True)
        operator(*arguments, **keywords)
    return arguments[0]


def _communicate(operator, arguments, keywords):
    """A collective. On device tensors it runs over gloo on their values, and ends at once."""
    from_python = any(frame.f_code.co_filename.endswith("distributed_c10d.py") for frame in callers())
    name = operator.overloadpacket.__name__
    record("buckets" if name == "allreduce_" and not from_python else "collectives", name)
    inputs = _tensors(arguments)
    if not any(map(_on_device, inputs)):
        return operator(*arguments, **keywords)
    if not all(map(_on_device, inputs)):
        _refuse(f"`{name}` mixes host and device tensors")
    result = operator(*_unwrapped(arguments), **keywords)
    has_outputs = isinstance(result, tuple)
    dist.Work.unbox(result[1] if has_outputs else result).wait()
    done = torch.futures.Future()
    done.set_result(_tensors(arguments[0]))
    work = _create_work_from_future(done).boxed()
    return (arguments[0], work) if has_outputs else work
