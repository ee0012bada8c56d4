"""The ranks that train one job together: one process for each device."""

import socket
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import distributed

from tercet.errors import InputError, PeerLostError

T = TypeVar("T")


@dataclass(frozen=True)
class World:
    """As one of its ranks sees it."""

    device_type: str = "cpu"
    device_index: int = 0
    rank: int = 0
    size: int = 1
    rendezvous: str = ""
    """Where the ranks find each other, as a URL of torch.distributed."""
    job: str = ""
    """Tells this job from others that meet at the same place, so that no rank can join the wrong one."""

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @property
    def gpu(self) -> bool:
        return self.device_type != "cpu"

    @property
    def device(self) -> torch.device:
        return torch.device(self.device_type, self.device_index) if self.gpu else torch.device("cpu")

    @contextmanager
    def joined(self) -> Iterator[None]:
        if self.gpu:
            torch.accelerator.set_device_index(self.device_index)
        if self.size == 1:
            yield
            return
        store, _, _ = next(distributed.rendezvous(self.rendezvous, self.rank, self.size))
        # Flags and metrics travel as CPU tensors over gloo, and so never make the host wait for a GPU.
        backend = "cpu:gloo,cuda:nccl" if self.gpu else "gloo"
        own_store = distributed.PrefixStore(self.job, store)
        distributed.init_process_group(backend, store=own_store, rank=self.rank, world_size=self.size)
        try:
            if self.gpu:
                self._require_own_gpus()
            yield
            self.combine(0)  # No rank leaves before the first has written its files, lest a launcher kill that one.
        except RuntimeError as error:
            if "by peer" in str(error):  # Gloo has no class for it.
                raise PeerLostError(f"Another rank has left the job ({error}).") from None
            raise
        finally:
            distributed.destroy_process_group()

    def _require_own_gpus(self) -> None:
        """Before NCCL's first operation, which would fail obscurely."""
        gpus = gather([(socket.gethostname(), str(torch.cuda.get_device_properties(self.device).uuid))])
        if len(set(gpus)) < self.size:
            raise InputError(
                f"The {self.size} ranks need a GPU each, and have {len(set(gpus))} between them. Start fewer ranks on "
                "each node, give each a GPU (srun --gpus-per-task=1), or pass trainer.accelerator=cpu."
            )

    def combine(self, value: float) -> float:
        [total] = self.start_combining([value])()
        return total

    def start_combining(self, values: Sequence[float], op: Any = distributed.ReduceOp.SUM) -> Callable[[], list[float]]:
        """Send `values` off, and return a function that waits for the totals. A step later they have long arrived."""
        if self.size == 1:
            return lambda: list(values)
        totals = torch.tensor(values, dtype=torch.float64)
        exchange = distributed.all_reduce(totals, op, async_op=True)

        def wait() -> list[float]:
            exchange.wait()
            return totals.tolist()

        return wait

    def decide(self, decide: Callable[[], T]) -> T:
        """Call `decide` on the first rank alone, and give every rank its answer or its refusal."""
        if self.size == 1:
            return decide()
        answer: list[Any] = [None]
        if self.leads:
            try:
                answer = [decide()]
            except InputError as error:
                answer = [error]
        distributed.broadcast_object_list(answer, device=torch.device("cpu"))
        if isinstance(answer[0], InputError):
            raise answer[0]
        return answer[0]


def gather(items: Iterable[Any]) -> list[Any]:
    """The items of all ranks, on each, dealt back into the order that they were dealt from. All must take part."""
    if not distributed.is_initialized():
        return list(items)
    parts: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(parts, list(items))
    return [part[at] for at in range(max(map(len, parts))) for part in parts if at < len(part)]
