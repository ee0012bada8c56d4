"""A stand-in for a CUDA GPU, so that the GPU branch runs on a CPU. `python fake_gpu.py MODEL ARGUMENTS` is `tercet`.

It has two parts. The driver answers `torch.cuda` and `torch.accelerator` as a given card would. The device takes the
tensors that are sent to "cuda": it computes with real numbers on the CPU, refuses to mix its tensors with the host's,
and notes each operation that would make the host wait, for the device or for another rank. Ranks exchange its tensors
over gloo. No CUDA kernel, stream, NCCL or allocator is involved.
"""

import json
import os
import sys
import traceback
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

CARDS = {  # Name, compute capability and gigabytes.
    "V100": ("Tesla V100-SXM2-32GB", (7, 0), 32),
    "A100": ("NVIDIA A100-SXM4-80GB", (8, 0), 80),
    "H100": ("NVIDIA H100 80GB HBM3", (9, 0), 80),
    "MIG": ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", (8, 0), 5),
}
aten = torch.ops.aten


def install(card):
    _install_driver(card)
    _install_collectives()
    _Redirect(_install_device()).__enter__()


def note(event, **details):
    if path := os.environ.get("FAKE_GPU_EVENTS"):
        with Path(path).open("a") as file:
            file.write(json.dumps({"event": event, "pid": os.getpid(), **details}) + "\n")


def events(path, *kinds):
    return [one for one in map(json.loads, Path(path).read_text().splitlines()) if one["event"] in kinds]


def _install_driver(card):
    (name, (major, minor), gigabytes), started_in = CARDS[card], []

    def visible():
        return os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")

    def start():
        started_in[:] = started_in or [os.getpid()]
        if started_in != [os.getpid()]:
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")

    def count():
        if not all(map(str.isdecimal, visible())):  # The management library cannot count slices, so CUDA must.
            start()
        return len(visible())

    def properties(device=None):
        start()
        uuid = visible()[getattr(device, "index", device) or 0]  # It fails for a GPU that this process cannot see.
        return SimpleNamespace(name=name, major=major, minor=minor, total_memory=gigabytes * 10**9, uuid=uuid)

    def choose(device):
        note("device", gpu=properties(device).uuid)

    cuda = {
        "is_available": lambda: True,
        "device_count": count,
        "current_device": lambda: 0,
        "get_arch_list": lambda: ["sm_70", "sm_75", "sm_80", "sm_86", "sm_90"],
        "get_device_properties": properties,
        "set_device": choose,
        "is_bf16_supported": lambda including_emulation=True: including_emulation or major >= 8,
        "manual_seed": torch.default_generator.manual_seed,
        "is_current_stream_capturing": lambda: False,
        "Stream": lambda: SimpleNamespace(wait_stream=lambda other: None),
        "default_stream": lambda: None,
        "graph_pool_handle": lambda: None,
        "CUDAGraph": _Graph,
        "graph": lambda graph, *_, **__: graph.capturing(),
        "stream": lambda _: nullcontext(),
    }
    accelerator = {
        "current_accelerator": lambda check_available=False: torch.device("cuda"),
        "is_available": lambda: True,
        "device_count": count,
        "set_device_index": choose,
        "current_stream": lambda device=None: SimpleNamespace(is_capturing=lambda: False),
    }
    vars(torch.cuda).update(cuda)
    vars(torch.accelerator).update(accelerator)


def _install_collectives():
    """A collective of the device's tensors is queued like any kernel. One of the host's waits for the other ranks."""
    distributed, parallel = torch.distributed, torch.nn.parallel.DistributedDataParallel
    join, wrap = distributed.init_process_group, parallel.__init__

    def join_over_gloo(backend, **settings):
        note("group", backend=backend)
        join("gloo", **settings)

    def watched(collective):
        def call(tensors, *arguments, **options):
            work = collective(tensors, *arguments, **options)
            if isinstance(tensors, OnDevice):
                return work
            return _wait() if work is None else _Exchange(work)

        return call

    def average(_, bucket):  # DDP's own way would be handed back the host's tensor.
        done = torch.futures.Future()
        distributed.all_reduce(bucket.buffer().div_(distributed.get_world_size()))
        done.set_result(bucket.buffer())
        return done

    def wrap_on_the_device(self, module, device_ids, **settings):
        note("ddp", device_ids=device_ids)
        wrap(self, module, **settings)
        self.register_comm_hook(None, average)

    for name in ("all_reduce", "broadcast", "all_gather", "all_gather_object", "broadcast_object_list"):
        setattr(distributed, name, watched(getattr(distributed, name)))
    distributed.barrier = lambda **options: distributed.all_reduce(torch.zeros(1))
    distributed.init_process_group = join_over_gloo
    parallel.__init__ = wrap_on_the_device


class _Exchange:
    """An asynchronous collective of the hosts. It has arrived once a pass has been launched since it was sent."""

    passes = 0

    def __init__(self, work):
        self.work = work
        self.sent = _Exchange.passes

    def wait(self):
        if self.sent == _Exchange.passes:
            _wait()
        return self.work.wait()


class _Graph:
    """Like a CUDA graph, it repeats its kernels on the very memory that they were captured with, and runs no Python."""

    current = None
    launches = 0
    """Of kernels and of graphs, so far."""

    def __init__(self):
        self.kernels = []

    @contextmanager
    def capturing(self):
        _Graph.current = self
        try:
            yield
        finally:
            _Graph.current = None

    def replay(self):
        _Graph.launches += 1
        for kernel, results in self.kernels:
            for kept, new in zip(tree_leaves(results), tree_leaves(kernel()), strict=True):
                if kept is not None:
                    kept.copy_(new)


def _install_device():
    """torch's spare device type. Every way of making a tensor on it comes down to one of two operators."""
    from pytorch_lightning.strategies import Strategy

    def allocate(operator, *shape, **options):
        return OnDevice(operator(*shape, **options | {"device": "cpu", "pin_memory": False}))

    def as_cuda(ask):
        return lambda kind="cuda": ask("cuda" if kind == "fake" else kind)

    def step(self, *arguments, take=Strategy.training_step):
        note("step", launches=_Graph.launches)
        _Exchange.passes += 1
        return take(self, *arguments)

    _setup_privateuseone_for_python_backend("fake")
    OnDevice.library = torch.library.Library("aten", "IMPL")
    for operator in (aten.empty.memory_format, aten.empty_strided.default):
        OnDevice.library.impl(operator, partial(allocate, operator), "PrivateUse1")
    torch.is_autocast_enabled = as_cuda(torch.is_autocast_enabled)
    torch.get_autocast_dtype = as_cuda(torch.get_autocast_dtype)
    Strategy.training_step = step
    return torch.device("fake", 0)


def _wait():
    if _Graph.current:
        raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
    places = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None))
    path, line = next((place for place in places if "/tercet/" in place[0] or "/amp/" in place[0]), ("", 0))
    note("sync", place=f"{os.path.basename(path)}:{line}")  # noqa: PTH119 (a Path is slow)


def _each(function, value):
    if type(value) in (list, tuple):
        return type(value)(_each(function, one) for one in value)
    return function(value) if isinstance(value, torch.Tensor) else value


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
    WITHOUT_KERNEL = (aten._unsafe_view, aten.empty_like, aten.new_empty, aten.new_empty_strided, aten.resize_)
    # The host needs their result, or its shape.
    WAITING = (aten._local_scalar_dense, aten.equal, aten.nonzero, aten.masked_select, aten.bincount, aten._unique2)

    def __new__(cls, values):
        layout = (values.shape, values.stride(), values.storage_offset())
        self = cls._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=torch.device("fake", 0))
        self.values_ = values
        return self

    def __repr__(self):
        return f"OnDevice({self.values_})"

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operator, types, arguments=(), options=None):
        options, kind = options or {}, operator.overloadpacket
        if operator.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):  # In inference mode.
            return operator.decompose(*arguments, **options)
        tensors = []

        def unwrapped(one):
            tensors.append(one)
            return one.values_ if isinstance(one, cls) else one

        plain = _each(unwrapped, arguments), {name: _each(unwrapped, value) for name, value in options.items()}
        wrappers = {id(one.values_): one for one in tensors if isinstance(one, cls)}
        of_host = [one for one in tensors if not isinstance(one, cls)]
        leaving = torch.device(options.get("device") or "fake").type != "fake"

        if kind is aten.copy_:
            waits = bool(of_host) and not (isinstance(arguments[0], cls) and arguments[2:] == (True,))
        elif kind in cls.INDEXING and isinstance(arguments[0], cls) and all(isinstance(v, cls) for v in arguments[2:3]):
            waits = any(
                one is not None and (not isinstance(one, cls) or one.dtype == torch.bool) for one in arguments[1]
            )
        elif any(one.ndim for one in of_host) or options.get("generator"):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {operator}")
        else:
            unsized = operator is aten.repeat_interleave.Tensor and not options.get("output_size")
            waits = leaving or unsized or kind in cls.WAITING
        if waits:
            _wait()

        def wrapped(one):
            if leaving or any(one is other for other in of_host):
                return one
            if (same := wrappers.get(id(one))) is None:
                return cls(one)
            if (same.shape, same.stride()) != (one.shape, one.stride()):  # It was resized in place.
                with torch._C._DisableTorchDispatch(), torch.no_grad():
                    same.data = cls(one)
            return same

        kernel = partial(operator, *plain[0], **plain[1] | ({"device": "cpu"} if "device" in options else {}))
        result = kernel()
        if not (operator.is_view or kind in cls.WITHOUT_KERNEL):
            _Graph.launches += 1
            if _Graph.current:
                _Graph.current.kernels.append((kernel, result))
        with torch.inference_mode(tensors[0].is_inference() if operator.is_view else torch.is_inference_mode_enabled()):
            return _each(wrapped, result)


class _Redirect(TorchFunctionMode):
    """Sends what is meant for "cuda" to `device`, and does what CUDA's autocast would."""

    PRODUCTS = (F.linear, F.scaled_dot_product_attention, torch.Tensor.matmul)

    def __init__(self, device):
        super().__init__()
        self.device = device

    def __torch_function__(self, function, types, arguments=(), options=None):
        options = dict(options or {})
        if function is torch.Tensor.pin_memory:
            return arguments[0]
        if function is torch.Tensor.to:
            arguments = tuple(map(self._placed, arguments))
        if "device" in options:
            options["device"] = self._placed(options["device"])
        if function in (torch.tensor, torch.as_tensor) and options.get("device") == self.device:
            return function(*arguments, **options | {"device": "cpu"}).to(self.device)
        if function is F.scaled_dot_product_attention and len(arguments) == 3:
            arguments = (*arguments, options.pop("attn_mask", None))
        if arguments and isinstance(arguments[0], OnDevice):
            arguments = self._prepared(function, *arguments)
        return function(*arguments, **options)

    def _placed(self, device):
        return self.device if isinstance(device, str | torch.device) and str(device).startswith("cuda") else device

    def _prepared(self, function, first, *rest):
        if function is F.scaled_dot_product_attention:
            note("attention", masked=rest[2] is not None, cudnn=torch.backends.cuda.cudnn_sdp_enabled())
            if getattr(rest[2], "requires_grad", False) and not any(one.requires_grad for one in (first, *rest[:2])):
                raise RuntimeError("CUDA error: an illegal memory access was encountered")  # PyTorch's issue 148476.
        if function is F.linear:
            note("product", width=len(rest[0]), tf32=torch.backends.cuda.matmul.fp32_precision == "tf32")
        if function in self.PRODUCTS and torch.is_autocast_enabled("cuda"):
            dtype = torch.get_autocast_dtype("cuda")
            return [one.to(dtype) if isinstance(one, OnDevice) else one for one in (first, *rest)]
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):  # torch would build these past us.
            index, *value = rest
            index = index if isinstance(index, tuple) else (index,)
            index = tuple(torch.tensor(one, dtype=torch.int64) if isinstance(one, list) else one for one in index)
            value = [one if isinstance(one, torch.Tensor) else first.new_full((), one) for one in value]
            return first, index, *value
        return first, *rest


if __name__ == "__main__":
    from tercet.cli.main import main

    install(sys.argv[1])
    main(sys.argv[2:])
