"""Gives each of an experiment's processes a memory layout of its own.

Where an array starts, within a cache line and a page, can move a CPU's time by a fifth. That
place follows from all that was allocated before, down to the length of a checkout's path. So it
would be the same in every process of one side, and pass for a real change.
"""

import random

import numpy as np

_LARGE_BLOCKS = 96
_SMALLEST_BITS, _LARGEST_BITS = 10, 20
# NumPy and glibc each keep seven freed blocks of every small size, and hand the last out first.
_SMALL_SIZES = [*range(8, 1024, 8)] * 16

_rng = random.Random()  # the global one is seeded before each set-up
_held: list[object] = []


def shuffle_heap() -> None:
    """Leave holes of every size at random places. No block is touched, so they cost little."""
    large = (int(2 ** _rng.uniform(_SMALLEST_BITS, _LARGEST_BITS)) for _ in range(_LARGE_BLOCKS))
    sizes = [*large, *_SMALL_SIZES]
    _rng.shuffle(sizes)
    blocks = [np.empty(size, np.uint8) for size in sizes]
    _rng.shuffle(blocks)
    _held[:] = blocks[::2]
