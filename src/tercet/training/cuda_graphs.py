"""Recording a function's CUDA kernels once, so that one launch replays them all."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from tercet.errors import InputError
from tercet.training.program import Tensors

_MOST_SHAPES = 8  # Each graph keeps its own outputs, which are as large as the model.
_WARM_UPS = 3  # Libraries choose their kernels and allocate at first use, which cannot be recorded.


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    data: Tensors
    outputs: Tensors


class CudaGraphs:
    """Serves as a `Program`. A graph reads and writes fixed addresses, so there is one for each common shape."""

    def __init__(self, function: Callable[[Tensors], Tensors], weights: Tensors, samples: Sequence[Tensors]) -> None:
        """It takes over the tensors that it is given."""
        common = Counter(map(_shapes, samples)).most_common(_MOST_SHAPES)
        if 2 * sum(count for _, count in common) < len(samples):
            raise InputError("it needs batches of a few shapes, as task=lm has, and these have many")
        self._weights = weights
        self._recordings: dict[object, _Recording] = {}
        pool = torch.cuda.graph_pool_handle()  # They run one at a time, so they can share their working memory.
        for shapes, _ in common:
            data = next(data for data in samples if _shapes(data) == shapes)
            with torch.cuda.stream(side := torch.cuda.Stream()):
                side.wait_stream(torch.cuda.default_stream())
                for _ in range(_WARM_UPS):
                    function(weights | data)
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), pool, capture_error_mode="thread_local"):
                self._recordings[shapes] = _Recording(graph, data, function(weights | data))

    def takes(self, data: Tensors) -> bool:
        return _shapes(data) in self._recordings

    @torch.no_grad()
    def __call__(self, weights: Tensors, data: Tensors) -> Tensors:
        recording = self._recordings[_shapes(data)]
        torch._foreach_copy_(list(self._weights.values()), list(weights.values()))
        torch._foreach_copy_(list(recording.data.values()), list(data.values()))
        recording.graph.replay()
        copies = torch._foreach_mul(list(recording.outputs.values()), 1)  # The next replay overwrites its outputs.
        return dict(zip(recording.outputs, copies, strict=True))


def _shapes(data: Tensors) -> object:
    return tuple((name, x.shape) for name, x in data.items())
