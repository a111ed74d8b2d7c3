"""One rank's part in a collective: its buffers, its call and its right answer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

import torch
from torch import distributed

_PERIOD = 13  # small whole numbers, whose sums are exact in float16 over as many as 150 ranks


@dataclass(frozen=True, slots=True)
class Collective:
    name: str
    dtype: str
    bytes: int  # of the larger of its two buffers, as nccl-tests counts sizes

    def entries(self, ranks: int) -> int:
        """Where the buffer is split between the ranks, it is rounded down to equal parts."""
        count = self.bytes // int(getattr(torch, self.dtype).itemsize)
        return count - count % ranks if self.name in ("all_gather", "reduce_scatter") else count

    def bus_bytes(self, ranks: int) -> float:
        """What each link must carry at the least. Over the time, it is nccl-tests' `busbw`."""
        others = (ranks - 1) / ranks
        factor = {"all_reduce": 2 * others, "broadcast": 1.0}.get(self.name, others)
        return factor * self.entries(ranks) * int(getattr(torch, self.dtype).itemsize)


class Part:
    def __init__(self, collective: Collective, device: torch.device) -> None:
        self._collective, self._device = collective, device
        self._rank, self._ranks = distributed.get_rank(), distributed.get_world_size()
        self._count = collective.entries(self._ranks)
        self._share = self._count // self._ranks
        # Rank 0 is timed, and the root of a broadcast may be done before its data has arrived.
        self._root = self._ranks - 1
        name = collective.name
        self._input = self._sent(self._rank, self._share if name == "all_gather" else self._count)
        self.output = self._input.new_empty(
            self._share if name == "reduce_scatter" else self._count
        )
        self.run: Callable[[], object] = {
            "all_reduce": partial(distributed.all_reduce, self.output),
            "broadcast": partial(distributed.broadcast, self.output, self._root),
            "all_gather": partial(_ALL_GATHER, self.output, self._input),
            "reduce_scatter": partial(_REDUCE_SCATTER, self.output, self._input),
        }[name]

    def refill(self) -> None:
        """`torch.distributed` reduces and broadcasts in place."""
        if self._collective.name in ("all_reduce", "broadcast"):
            self.output.copy_(self._input)

    def expected(self) -> torch.Tensor:
        everyone = range(self._ranks)
        if self._collective.name == "broadcast":
            return self._sent(self._root, self._count)
        if self._collective.name == "all_gather":
            return torch.cat([self._sent(rank, self._share) for rank in everyone])
        total = reduce(torch.add, (self._sent(rank, self._count) for rank in everyone))
        return (
            total if self._collective.name == "all_reduce" else total.chunk(self._ranks)[self._rank]
        )

    def _sent(self, rank: int, count: int) -> torch.Tensor:
        period = (torch.arange(_PERIOD, device=self._device) + rank) % _PERIOD + 1
        values = period.to(getattr(torch, self._collective.dtype))
        return values.repeat(count // _PERIOD + 1)[:count]


# PyTorch 2.13 renamed these two.
_ALL_GATHER = getattr(distributed, "all_gather_single", None) or distributed.all_gather_into_tensor
_REDUCE_SCATTER = (
    getattr(distributed, "reduce_scatter_single", None) or distributed.reduce_scatter_tensor
)
