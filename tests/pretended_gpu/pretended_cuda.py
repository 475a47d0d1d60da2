"""Has a CPU build of torch behave as if it had GPUs. A tensor "on a GPU" is a CPU tensor whose storage is marked.

Like a real GPU, it refuses operations across devices, NumPy's view of its tensors, use after a fork, and waiting
under `set_sync_debug_mode("error")`. It has none of CUDA's kernels, and computes in float32 under autocast.
"""

import ctypes
import threading
import weakref
from types import SimpleNamespace

import pretended_streams as streams
import torch
import torch.distributed as dist
from torch.overrides import TorchFunctionMode

# These wait for the GPU, as their result or its shape is needed on the CPU.
WAITING = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero", "unique", "masked_select"}
WAITING |= {"equal", "allclose", "ctc_loss"}
ACROSS_DEVICES = {"ctc_loss", "__getitem__", "__setitem__"}
NO_WORK = {"__set__", "_has_compatible_shallow_copy_type", "_parse_to", "device", "__repr__", "__format__"}
IN_PLACE = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__"}

pinned_ranges = {}


def memory_of(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", None)


def put_on_gpu(tensor, stream, is_written=True):
    with streams.lock, torch._C.DisableTorchFunction():
        tensor.untyped_storage().on_gpu = memory = streams.Memory(stream)
        if is_written:
            memory.write(stream)
    return tensor


def is_pinned(tensor):
    ranges = pinned_ranges.copy()  # in one step, as other threads and the garbage collector change it
    return any(start <= tensor.data_ptr() < end for start, end in ranges.items())


def pin(tensor):
    streams.start()
    storage = tensor.untyped_storage()
    pinned_ranges[storage.data_ptr()] = storage.data_ptr() + storage.nbytes()
    weakref.finalize(storage, pinned_ranges.pop, storage.data_ptr(), None)
    return tensor


def tensors_in(values):
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


def device_of(tensor):
    memory = memory_of(tensor)
    return torch.device("cuda", memory.home.index) if memory else tensor.device


def copy_into(target, source, non_blocking=False):
    target.copy_(source)
    written = memory_of(target)
    read = memory_of(source)
    if written or read:
        stream = streams.current_stream((written or read).home.index)
        with streams.lock:
            if read:
                read.read(stream)
            elif is_pinned(source):
                streams.queue_copy(stream, source)
            if written:
                written.write(stream)
        if not (non_blocking or (written and read)):
            stream.synchronize()
    return target


def move(tensor, *arguments, copy=False, **options):
    """Tensor.to, or None if the tensor stays on its device."""
    if arguments and isinstance(arguments[0], torch.Tensor):
        arguments = (device_of(arguments[0]), arguments[0].dtype, *arguments[1:])
    device, dtype, non_blocking, layout = torch._C._nn._parse_to(*arguments, **options)
    if device is not None and device.type == "cuda":
        device = torch.device("cuda", streams.index_of(device))
    if device is None or device == device_of(tensor) or device.type not in ("cuda", "cpu"):
        return None
    moved = torch.empty_like(tensor, dtype=dtype, memory_format=layout or torch.preserve_format)
    if device.type == "cuda":
        put_on_gpu(moved, streams.current_stream(device))
    return copy_into(moved, tensor, non_blocking)


def on_the_cpu(value):
    is_device = isinstance(value, torch.device | str) and str(value).startswith("cuda")
    return "cpu" if is_device else value


def answer_about_device(name, tensor):
    memory = memory_of(tensor)
    if name == "pin_memory":
        if memory:
            raise RuntimeError("only dense CPU tensors can be pinned")
        return tensor if is_pinned(tensor) else pin(tensor.clone())
    answers = {"device": device_of(tensor), "is_cuda": bool(memory), "is_cpu": tensor.is_cpu and not memory}
    return is_pinned(tensor) if name == "is_pinned" else answers[name]


class OnPretendedGpus(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        options = dict(options or {})
        name = getattr(function, "__name__", "")
        if name == "__get__":
            name = getattr(function.__self__, "__name__", "")
        of_tensor = bool(arguments) and isinstance(arguments[0], torch.Tensor)
        if of_tensor and name in ("device", "is_cuda", "is_cpu", "is_pinned", "pin_memory"):
            return answer_about_device(name, arguments[0])
        if name in NO_WORK:
            return function(*arguments, **options)
        if name == "copy_":
            return copy_into(*arguments, **options)
        if name in ("cpu", "cuda"):
            device = torch.device("cuda", streams.index_of(*arguments[1:])) if name == "cuda" else "cpu"
            return self.__torch_function__(torch.Tensor.to, types, (arguments[0], device), options)
        if name == "to":
            moved = move(*arguments, **options)
            if moved is not None:
                return moved
            arguments = tuple(map(on_the_cpu, arguments))
        if name in ("numpy", "__array__") and memory_of(arguments[0]):
            raise TypeError("can't convert a cuda tensor to numpy. Use Tensor.cpu() first")
        if options.pop("pin_memory", False):
            return pin(function(*arguments, **options))
        return self._compute(function, name, arguments, options)

    def _compute(self, function, name, arguments, options):
        asked = options.get("device")
        wants_gpu = on_the_cpu(asked) is not asked
        if wants_gpu:
            options["device"] = "cpu"
        inputs = list(tensors_in([*arguments, *options.values()]))
        memories = list(filter(None, map(memory_of, inputs)))
        result = function(*arguments, **options)
        if not (wants_gpu or (memories and asked is None)):
            return result

        stream = streams.current_stream(asked if wants_gpu else memories[0].home.index)
        if wants_gpu and name in ("tensor", "as_tensor") and not memories:
            return move(result, asked)
        fresh = [tensor for tensor in tensors_in([result]) if not memory_of(tensor)]
        writes = name in IN_PLACE or (name.endswith("_") and not name.endswith("__")) or "out" in options
        if not (fresh or writes or name in WAITING):  # a view, or a question about the shape
            return result
        on_cpu = [tensor for tensor in inputs if tensor.ndim and not memory_of(tensor)]
        allowed = wants_gpu or (name in ACROSS_DEVICES and memory_of(arguments[0]))
        if (on_cpu and not allowed) or len({memory.home.index for memory in memories}) > 1:
            raise RuntimeError(f"Expected all tensors of {name} to be on the same device")
        with streams.lock:
            for memory in memories:
                memory.read(stream)
            if writes and memories:
                memories[-1 if "out" in options else 0].write(stream)
            for tensor in fresh:
                put_on_gpu(tensor, stream, is_written=name != "empty")
        is_indexing = name in ("__getitem__", "__setitem__")
        if name in WAITING or (is_indexing and (on_cpu or any(each.dtype == torch.bool for each in inputs[1:]))):
            stream.synchronize()
        return result


def decode_jpegs(jpegs, mode, device):
    """nvJPEG. Its result is ready in the caller's stream."""
    if not jpegs or any(jpeg.is_cuda or jpeg[:2].tolist() != [0xFF, 0xD8] for jpeg in jpegs):
        raise RuntimeError("nvJPEG takes one or more JPEGs, from the CPU's memory")
    images = [torch.ops.image.decode_jpeg(jpeg, mode, False) for jpeg in jpegs]
    return [put_on_gpu(image, streams.current_stream(device)) for image in images]


def set_device(device):
    streams.start()
    streams.this_thread.device = streams.index_of(device)


def install():
    _replace_cuda_module()
    _replace_nccl()
    torch.compile = lambda model, **options: model  # its kernels are Triton's
    torch.Tensor.record_stream = lambda tensor, stream: memory_of(tensor).recorded.add(stream)
    torch.ops.image.decode_jpegs_cuda = decode_jpegs

    load_library = ctypes.CDLL.__init__
    ctypes.CDLL.__init__ = lambda own, name, *arguments, **options: load_library(
        own, None if str(name).startswith("libnvcuvid") else name, *arguments, **options
    )

    start_thread = threading.Thread._bootstrap_inner

    def start_thread_with_gpus(thread):
        with OnPretendedGpus():  # each thread has its own modes
            start_thread(thread)

    threading.Thread._bootstrap_inner = start_thread_with_gpus
    OnPretendedGpus().__enter__()


def _replace_cuda_module():
    def memory_reserved(device=None):
        return sum(stream.knows[stream] for stream in streams.all_streams if stream.index == streams.index_of(device))

    torch.version.cuda = "12.8"
    vars(torch.cuda).update(
        Event=streams.Event,
        Stream=streams.Stream,
        _sleep=lambda cycles: streams.current_stream().keep_busy(cycles),
        current_device=streams.index_of,
        current_stream=streams.current_stream,
        default_stream=lambda device=None: streams.default_streams[streams.index_of(device)],
        device_count=lambda: streams.GPUS,
        get_device_name=lambda device=None: "Pretended",
        get_device_properties=lambda device=None: SimpleNamespace(uuid=streams.index_of(device), major=9, minor=0),
        init=streams.start,
        is_available=lambda: True,
        is_bf16_supported=lambda including_emulation=True: True,
        is_current_stream_capturing=lambda: False,
        is_initialized=lambda: streams.State.started_by is not None,
        manual_seed=lambda seed: None,
        manual_seed_all=lambda seed: None,
        memory_reserved=memory_reserved,
        set_device=set_device,
        set_sync_debug_mode=lambda mode: setattr(streams.State, "forbids_waiting", mode == "error"),
        stream=streams.use_stream,
        synchronize=streams.synchronize,
    )
    vars(torch.accelerator).update(
        current_accelerator=lambda check_available=False: torch.device("cuda"),
        current_device_index=streams.index_of,
        current_stream=streams.current_stream,
        is_available=lambda: True,
        set_device_index=set_device,
    )


def _replace_nccl():
    join = dist.init_process_group
    dist.init_process_group = lambda backend=None, *arguments, **options: join("gloo", *arguments, **options)

    wrapper = torch.nn.parallel.DistributedDataParallel
    wrap = wrapper.__init__

    def wrap_on_the_cpu(own, module, device_ids=None, **options):
        if device_ids and {weights.device.index for weights in module.parameters()} != {streams.index_of(*device_ids)}:
            raise ValueError("DistributedDataParallel's device_ids differ from the module's device")
        with torch._C.DisableTorchFunction():
            wrap(own, module, **options)

    wrapper.__init__ = wrap_on_the_cpu
