"""A pretend GPU, on torch's PrivateUse1 backend. Its tensors are computed on the CPU.

Like CUDA, it refuses to mix devices. It reports each copy that would make the host wait, and its
graphs replay operators without running any Python. Importing it changes torch for good.
"""

import threading
import traceback
import weakref
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("pretend")
DEVICE, CPU = torch.device("pretend", 0), torch.device("cpu")
aten = torch.ops.aten

# Their result, or its shape, is read on the host.
READ_ON_HOST = {
    *("_local_scalar_dense", "item", "is_nonzero", "equal", "allclose", "istft", "bincount"),
    *("nonzero", "nonzero_numpy", "argwhere", "masked_select", "_unique2", "unique_dim"),
    "unique_consecutive",
}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
RESHAPE_IN_PLACE = {"resize_", "set_", "squeeze_", "unsqueeze_", "t_", "transpose_", "as_strided_"}
FACTORIES = ("empty", "empty_strided", "zeros", "ones", "full", "scalar_tensor", "eye", "arange")
FACTORIES += ("linspace", "logspace", "hann_window", "hamming_window", "rand", "randn")


class _Thread(threading.local):
    copies = None  # a list, while they are counted
    tape = None  # while a graph is recorded


_thread = _Thread()


class _Memory:
    """Stands for an allocation. It lives as long as any tensor that views it."""


class PretendTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    is_python_scalar = False

    def __new__(cls, values, memory=None):
        differs = values.is_inference() != torch.is_inference_mode_enabled()  # as a view's may
        with torch.inference_mode(values.is_inference()) if differs else nullcontext():
            self = torch.Tensor._make_wrapper_subclass(
                cls,
                values.shape,
                values.stride(),
                values.storage_offset(),
                dtype=values.dtype,
                device=DEVICE,
            )
        self.on_cpu, self.memory = values, memory or _Memory()
        return self

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return _dispatch(operator, *args, **kwargs or {})

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):  # how a module changes its parameters' dtype
        torch.Tensor.data.__set__(self, other)
        self.on_cpu, self.memory = other.on_cpu, other.memory

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self):
        raise TypeError("can't convert a pretend tensor to numpy: use Tensor.cpu() first")

    def __repr__(self):
        return f"pretend {self.on_cpu}"


@contextmanager
def blocking_copies():
    """Collects a line for each time that this thread would wait for the GPU."""
    outer, _thread.copies = _thread.copies, []
    try:
        yield _thread.copies
    finally:
        _thread.copies = outer


def _dispatch(operator, *args, **kwargs):
    name = operator.overloadpacket.__name__
    if name in ("to", "type_as"):  # in inference mode, composite operators arrive whole
        return operator.decompose(*args, **kwargs)
    if name in RESHAPE_IN_PLACE:
        raise NotImplementedError(f"the pretend device has no {operator}")
    tensors, target = _tensors((*args, *kwargs.values())), kwargs.get("device") or DEVICE
    if crossing := _crossing(operator, name, args, kwargs, tensors, target):
        _cross(*crossing)
    call = _on_cpu(operator, args, kwargs)
    result, tape = call(), _thread.tape
    if target.type != DEVICE.type:
        return result
    ours = [tensor for tensor in tensors if isinstance(tensor, PretendTensor)]
    if operator._schema.is_mutable:
        if tape:
            tape.add(call, ours, [])
        return _mapped(result, lambda written: _original(written, tensors))
    memories = {_storage(tensor.on_cpu): tensor.memory for tensor in ours}
    result = _mapped(result, lambda made: PretendTensor(made, memories.get(_storage(made))))
    if name == "scalar_tensor":
        result.is_python_scalar = True
    outputs = _tensors([result]) if tape else []
    if any(output.memory not in memories.values() for output in outputs):  # a view needs no replay
        tape.add(call, ours, outputs)
    return result


def _on_cpu(operator, args, kwargs):
    args = _mapped(args, _unwrapped)
    kwargs = {key: _mapped(value, _unwrapped) for key, value in kwargs.items()}
    if kwargs.get("device"):
        kwargs["device"] = CPU
    if operator is aten.histc.default:  # only CUDA's takes integers
        return lambda: operator(args[0].float(), *args[1:], **kwargs).to(args[0].dtype)
    return partial(operator, *args, **kwargs)


def _crossing(operator, name, args, kwargs, tensors, target):
    """If the operator moves data between host and device: how, and whether the host waits."""
    on_host = [tensor for tensor in tensors if not isinstance(tensor, PretendTensor)]
    if name == "_to_copy" and target.type == "cpu":
        return "download", True
    if name == "copy_" and on_host:
        if args[0] is on_host[0]:
            return "download", True
        return "upload", not (kwargs.get("non_blocking") or any(args[2:]))
    if name in INDEXING and isinstance(args[0], PretendTensor):
        indices = [index for index in args[1] if index is not None]
        value = args[2] if name != "index" else None
        # On CUDA, a Python scalar is a tensor on the host.
        scalar = value is not None and getattr(value, "is_python_scalar", value.ndim == 0)
        if any(index.dtype == torch.bool for index in indices):
            if not (scalar and len(indices) == 1):  # that is a masked fill
                return "indexing by a mask", True
        elif scalar:
            return "putting a Python scalar at indices", True
        if any(not isinstance(index, PretendTensor) for index in indices):
            return "indexing by a tensor on the host", True
    if any(tensor.ndim for tensor in on_host) and name not in (
        "empty_like",
        "zeros_like",
        "ones_like",
    ):
        raise RuntimeError(
            f"Expected all tensors to be on the same device, but {operator} got cpu and pretend"
        )
    by_tensor = operator in (aten.repeat_interleave.Tensor, aten.repeat_interleave.self_Tensor)
    if (
        name in READ_ON_HOST
        or operator is aten.where.default
        or (by_tensor and not kwargs.get("output_size"))
    ):
        return name, True
    return None


def _cross(how, blocks):
    if _thread.tape:
        raise RuntimeError(f"{how} is not permitted while a graph is captured")
    if blocks and _thread.copies is not None:
        frames = (frame for frame, _ in traceback.walk_stack(None))
        frame = next(f for f in frames if not _is_plumbing(Path(f.f_code.co_filename)))
        _thread.copies.append(f"{how} in {frame.f_code.co_qualname}")


def _is_plumbing(path):
    return path.name in ("pretend.py", "device.py") or "site-packages/torch/" in path.as_posix()


def _tensors(values):
    nested = (value if isinstance(value, list | tuple) else [value] for value in values)
    return [item for items in nested for item in items if isinstance(item, torch.Tensor)]


def _mapped(value, change):
    """Torch's `tree_map` would take most of the time."""
    if isinstance(value, list | tuple):
        return type(value)([_mapped(item, change) for item in value])
    return change(value) if isinstance(value, torch.Tensor) else value


def _unwrapped(tensor):
    if isinstance(tensor, PretendTensor):
        return tensor.on_cpu
    return tensor.clone() if _thread.tape else tensor  # a graph freezes a scalar from the host


def _original(result, tensors):
    return next(tensor for tensor in tensors if getattr(tensor, "on_cpu", tensor) is result)


def _storage(tensor):
    return tensor.untyped_storage()._cdata


class _Tape:
    """A graph: operators with their Python scalars frozen, over memory at fixed addresses."""

    def __init__(self):
        self._steps, self._own, self._borrowed = [], set(), []

    def add(self, call, inputs, outputs):
        self._borrowed += [weakref.ref(t.memory) for t in inputs if t.memory not in self._own]
        self._own.update(output.memory for output in outputs)
        self._steps.append((call, [output.on_cpu for output in outputs]))

    def replay(self):
        if not all(memory() for memory in self._borrowed):
            raise RuntimeError("the graph uses a tensor that has been freed")
        for call, outputs in self._steps:
            result = call()
            results = [result] if isinstance(result, torch.Tensor) else result
            for output, fresh in zip(outputs, results, strict=False):
                output.copy_(fresh)


class PretendRecorder:
    """A `Recorder`, which first runs the step as `CudaRecorder` does."""

    def record(self, run):
        run()
        tape = _thread.tape = _Tape()
        try:
            return tape.replay, run()
        finally:
            _thread.tape = None


def _register():
    """Route here the operators that have no pretend tensor to dispatch on."""
    library = torch.library.Library("aten", "IMPL")
    for name in FACTORIES:
        packet = getattr(aten, name)
        for operator in (getattr(packet, overload) for overload in packet.overloads()):
            if any(argument.name == "device" for argument in operator._schema.arguments):
                library.impl(operator, partial(_dispatch, operator), "PrivateUse1")
    # `torch.tensor` and list indices copy with tensor subclasses switched off.
    for operator in (aten.copy_.default, aten._local_scalar_dense.default):
        library.impl(operator, partial(_dispatch, operator), "PrivateUse1")
    return library


_library = _register()
