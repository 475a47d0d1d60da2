"""A tensor's values as bytes. torch itself would pickle all of a view's storage, and that storage's address."""

import torch


def is_dense(tensor: torch.Tensor) -> bool:
    """Returns whether the tensor's values lie in the CPU's memory just as they are."""
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_conj() or tensor.is_neg():
        return False
    return tensor.is_cpu and not tensor.is_quantized


def bytes_of(tensor: torch.Tensor) -> bytearray:
    """Returns the values of a dense tensor."""
    values = tensor.detach().as_subclass(torch.Tensor).contiguous()
    flat = values.as_strided([values.numel()], [1])  # one value counts as contiguous with any stride
    return bytearray(flat.view(torch.uint8).numpy().data)


def tensor_from(content: bytearray, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
    """Returns a tensor with these values, in memory of its own."""
    if not content:
        return torch.empty(shape, dtype=dtype, device="cpu")
    return torch.frombuffer(content, dtype=dtype).view(shape).clone()
