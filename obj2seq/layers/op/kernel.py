"""What the CPU and CUDA kernels share: making the results' tensors, and handing them over to be filled."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from obj2seq.layers.op.arguments import Arguments, describe


def empty_output(value: Tensor, ratios: Tensor, reference: Tensor, *_: Any) -> Tensor:
    return value.new_empty(*reference.shape[:2], value.shape[2] * value.shape[3])


def empty_gradients(
    grad: Tensor,
    wants_reference: bool,
    value: Tensor,
    ratios: Tensor,
    reference: Tensor,
    offsets: Tensor,
    logits: Tensor,
    *_: Any,
) -> tuple[Tensor, ...]:
    """For the value, the reference (one for each head, if wanted), the offsets and the logits."""
    rows, queries, width = reference.shape
    return (
        value.new_empty(value.shape),
        reference.new_empty(rows, queries, value.shape[2] if wants_reference else 0, width),
        offsets.new_empty(offsets.shape),
        logits.new_empty(logits.shape),
    )


class Kernel(ABC):
    """Compiled code for one device. `inputs` are the parameters of `describe`."""

    name: str

    @abstractmethod
    def run(self, direction: str, arguments: Arguments) -> None:
        """Compute "forward" or "backward"."""

    def forward(self, *inputs: Any) -> Tensor:
        arguments = describe(*inputs)
        output = empty_output(*inputs)
        arguments.output = output.data_ptr()
        self.run("forward", arguments)
        return output

    def backward(self, grad: Tensor, wants_reference: bool, *inputs: Any) -> tuple[Tensor, ...]:
        gradients = empty_gradients(grad, wants_reference, *inputs)
        self._fill_gradients(gradients, grad, wants_reference, *inputs)
        return gradients

    def _fill_gradients(
        self, gradients: Sequence[Tensor], grad: Tensor, wants_reference: bool, *inputs: Any
    ) -> None:
        arguments, value = describe(*inputs), inputs[0]
        shape = (arguments.rows, arguments.queries, arguments.heads * arguments.channels)
        if (grad.shape, grad.dtype, grad.device) != (shape, value.dtype, value.device):
            raise ValueError("The gradient must have the output's shape, type and device")
        grad = grad.contiguous()
        arguments.output = grad.data_ptr()
        arguments.grad_value = gradients[0].data_ptr()
        arguments.grad_reference = gradients[1].data_ptr() if wants_reference else None
        arguments.grad_offsets = gradients[2].data_ptr()
        arguments.grad_logits = gradients[3].data_ptr()
        self.run("backward", arguments)
