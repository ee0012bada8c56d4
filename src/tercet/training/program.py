"""Compiling a function of tensors ahead of time for a CPU, into a library that any later process loads at once.

`torch.compile` traces anew in each process. Even from a warm cache that takes seconds, as long as a short run trains.
"""

import json
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.source import LocalSource
from torch._inductor import aot_compile
from torch._inductor.inductor_prims import force_stride_order
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP, DimDynamic, ShapeEnv, statically_known_true

Tensors = dict[str, Tensor]

_LIBRARY, _INTERFACE = "program.so", "interface.json"
_INDUCTOR_OPTIONS = {
    "fallback_random": True,  # Dropout draws the very noise that it draws eagerly.
    "pattern_matcher": False,  # It would undo `_addmm`.
    "compile_threads": 1,
    "aot_inductor.compile_wrapper_opt_level": "O0",  # What calls the kernels is as quick so, and compiles far sooner.
}


class Program:
    """A compiled function. It reads its inputs unchecked, so first ask whether it `takes` them."""

    def __init__(self, folder: Path) -> None:
        interface = json.loads((folder / _INTERFACE).read_text())
        self._inputs: list[str] = interface["inputs"]
        self._outputs: list[str] = interface["outputs"]
        self._layout: list[list[Any]] = interface["layout"]
        self._guard = compile(interface["guard"], _INTERFACE, "eval")
        self._runner = torch._C._aoti.AOTIModelContainerRunnerCpu(str(folder / _LIBRARY), 1)

    def takes(self, data: Tensors) -> bool:
        """Whether the function would take the same branches with this data as when it was traced."""
        sizes = {f"t{number}": size for number, size in enumerate(_sizes(data))}
        return _layout(data) == self._layout and eval(self._guard, SYMPY_INTERP, {"L": sizes})

    def __call__(self, weights: Tensors, data: Tensors) -> Tensors:
        inputs = weights | data
        with torch.autocast("cpu", enabled=False):  # Its casts are compiled in.
            outputs = self._runner.run([inputs[name].detach().contiguous() for name in self._inputs])
        return dict(zip(self._outputs, outputs, strict=True))


def compile_program(
    function: Callable[[Tensors], Tensors], weights: Tensors, samples: Sequence[Tensors], folder: Path
) -> None:
    """Write `function(weights | data)` into the new `folder`, as a `Program`.

    The weights must keep their shapes. A size of the data may vary if it varies among the `samples`, and the kernels
    are tuned to the first of those.
    """
    symbols = ShapeEnv()

    def size_of(name: str, dim: int) -> int | torch.SymInt:
        size, *others = (sample[name].size(dim) for sample in samples)
        if all(other == size for other in others):
            return size
        symbol = symbols.create_symbol(size, LocalSource(f"{name}_{dim}"), DimDynamic.DYNAMIC)
        return symbols.create_symintnode(symbol, hint=size)

    with FakeTensorMode(shape_env=symbols):
        data = {name: _like(x, [size_of(name, dim) for dim in range(x.ndim)]) for name, x in samples[0].items()}
        inputs = {name: _like(x, x.shape) for name, x in weights.items()} | data
    outputs: Tensors = {}

    def flat(*tensors: Tensor) -> tuple[Tensor, ...]:
        outputs.update(function(dict(zip(inputs, tensors, strict=True))))
        return tuple(outputs.values())

    graph = make_fx(flat, _DECOMPOSITIONS, tracing_mode="symbolic")(*inputs.values())
    folder.mkdir()
    options = _INDUCTOR_OPTIONS | {"aot_inductor.output_path": str(folder.absolute() / _LIBRARY)}
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):  # They are about torch's own code.
        aot_compile(graph, tuple(inputs.values()), options=options)
    for calls in folder.glob("*.wrapper.json"):  # Of operators that are left to torch. The runner looks for them here.
        calls.rename((folder / _LIBRARY).with_suffix(".json"))
    guard = symbols.produce_guards_expression(_sizes(data), ignore_static=False)  # Last, since Inductor adds to it.
    interface = {"inputs": list(inputs), "outputs": list(outputs), "layout": _layout(data), "guard": guard}
    (folder / _INTERFACE).write_text(json.dumps(interface))


def _like(x: Tensor, shape: Sequence[int | torch.SymInt]) -> Tensor:
    return torch.empty(shape, dtype=x.dtype, requires_grad=x.requires_grad)


def _sizes(data: Tensors) -> list[Any]:
    return [size for x in data.values() for size in x.shape]


def _layout(data: Tensors) -> list[list[Any]]:
    return [[name, x.ndim, str(x.dtype)] for name, x in data.items()]


# Other ways to write the operators that Inductor compiles badly. `NotImplemented` leaves a case to it.


def _roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Any:
    """As two slices. Inductor takes each element's index modulo the width, which it cannot vectorise."""
    if len(dims) != 1:
        return NotImplemented
    dim, width = dims[0], x.size(dims[0])
    cut = -shifts[0] % width
    return torch.cat([x.narrow(dim, cut, width - cut), x.narrow(dim, 0, cut)], dim)


def _addmm(bias: Tensor, x: Tensor, weight: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    """The next kernel can add the bias at no cost."""
    return alpha * (x @ weight) + beta * bias


def _scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Any:
    """One value for each row, such as the gradient of a target's logit, is added while the row is computed."""
    if (x.ndim, dim) != (2, 1) or not statically_known_true(index.size(1) == 1):
        return NotImplemented
    return x + source.where(torch.arange(x.size(1), dtype=torch.int32) == index.int(), 0)


def _index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float = 1) -> Tensor:
    """Inductor's threads would add to a row in any order, so that no run could be repeated exactly."""
    places = index.view([-1 if other == dim % x.ndim else 1 for other in range(x.ndim)])
    return x.scatter_add(dim, places.expand_as(source), alpha * source)


def _embedding_backward(d_rows: Tensor, indices: Tensor, n_rows: int, padding: int, by_count: bool) -> Any:
    if padding >= 0 or by_count:
        return NotImplemented
    width = d_rows.size(-1)
    return _index_add(d_rows.new_zeros(n_rows, width), 0, indices.flatten(), d_rows.reshape(-1, width))


def _random_words(x: Tensor, low: int, high: int | None) -> Any:
    """Dropout's draws of 64 bits, as they come eagerly. A graph cannot hold the operator, whose name is `from`."""
    if (low, high) != (-(2**63), None):
        return NotImplemented
    return x.copy_(torch.randint(low, 2**63 - 1, x.shape) ^ low)


def _stored(operator: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Inductor would compute a table of sines again for every head and example that reads it."""
    return lambda x: force_stride_order(operator(x), x.stride())


def _at_least(x: Tensor, threshold: float) -> Any:
    """Inductor vectorises no kernel that reads 16-bit integers, such as dropout's draws. So torch widens them first."""
    return _widened(x) >= threshold if x.dtype == torch.int16 else NotImplemented


@torch.library.custom_op("tercet::widened", mutates_args=())
def _widened(x: Tensor) -> Tensor:
    return x.float()


@torch.library.custom_op("tercet::onednn_linear", mutates_args=())
def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Under its own name, Inductor takes this operator only for weights that never change."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


_widened.register_fake(lambda x: x.float())
_onednn_linear.register_fake(lambda x, weight, bias: x.new_empty(*x.shape[:-1], weight.size(0)))

_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.roll.default: _roll,
    torch.ops.aten.addmm.default: _addmm,
    torch.ops.aten.scatter_add.default: _scatter_add,
    torch.ops.aten.index_add.default: _index_add,
    torch.ops.aten.embedding_dense_backward.default: _embedding_backward,
    getattr(torch.ops.aten.random_, "from"): _random_words,
    torch.ops.aten.ge.Scalar: _at_least,
    torch.ops.aten.sin.default: _stored(torch.ops.prims.sin.default),
    torch.ops.aten.cos.default: _stored(torch.ops.prims.cos.default),
}
if hasattr(torch.ops.mkldnn, "_linear_pointwise"):
    _DECOMPOSITIONS[torch.ops.mkldnn._linear_pointwise.default] = lambda *arguments: _onednn_linear(*arguments[:3])
