"""A rank other than 0. It makes each call when rank 0 does, and ends when its input does.

Rank 0 writes a line that names a collective, this rank answers once it is ready, and one more
byte starts the call.
"""

import json
import os
import select
import sys
from datetime import timedelta
from functools import lru_cache

import torch
from torch import distributed

from opwatch.collector.suites.collectives._collective import Collective, Part

READY, WRONG = b"r", b"w"
TIMEOUT_S = 60


def join(store: str, rank: int, ranks: int, device: torch.device) -> None:
    on_gpu = device.type == "cuda"
    if on_gpu:
        torch.cuda.set_device(device)
    distributed.init_process_group(
        "nccl" if on_gpu else "gloo",
        store=distributed.FileStore(store, ranks),
        rank=rank,
        world_size=ranks,
        timeout=timedelta(seconds=TIMEOUT_S),
        device_id=device if on_gpu else None,
    )


def serve(store: str, rank: int, ranks: int, device: torch.device, answers: int) -> None:
    def wait_for_device() -> None:
        if device.type == "cuda":
            torch.cuda.synchronize()

    @lru_cache(maxsize=4)  # benchmarks that are measured again take turns
    def part_of(line: bytes) -> Part:
        unchecked.add(line)
        return Part(Collective(*json.loads(line)), device)

    unchecked: set[bytes] = set()
    os.write(answers, READY)
    join(store, rank, ranks, device)
    commands = os.fdopen(0, "rb", buffering=0)
    answer = READY
    while line := commands.readline():
        part = part_of(line)
        part.refill()
        wait_for_device()
        os.write(answers, answer)
        # It spins, because waking from a sleep would be counted in rank 0's time.
        while not select.select([commands], [], [], 0)[0]:
            os.sched_yield()
        if not commands.read(1):
            break
        part.run()
        wait_for_device()
        is_right = line not in unchecked or torch.equal(part.output, part.expected())
        answer = READY if is_right else WRONG
        unchecked.discard(line)


if __name__ == "__main__":
    _, store_file, own_rank, rank_count, device_name, descriptor = sys.argv
    serve(store_file, int(own_rank), int(rank_count), torch.device(device_name), int(descriptor))
    os._exit(0)  # taking the group down in good order would wait for rank 0, which has gone
