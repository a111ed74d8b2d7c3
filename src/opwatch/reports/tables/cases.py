"""Short names for cases, where a chart has no room for their ids."""

import re
from collections import Counter
from collections.abc import Iterable
from os.path import commonprefix

from opwatch.model.benchmark import parse_pairs

_SIZE = re.compile(r"[\dx.]+")
_PLAIN_WITHOUT_NAME = ("dtype", "layout", "mode")


def short_axes(params: str, sizes: bool = True) -> str:
    """`dtype=float16,layout=nhwc,n=64` is `float16 nhwc n=64`, or without sizes `float16 nhwc`."""
    axes = parse_pairs(params)
    bare = [axes.pop(name) for name in _PLAIN_WITHOUT_NAME if name in axes]
    named = [
        f"{name}={value}" for name, value in axes.items() if sizes or not _SIZE.fullmatch(value)
    ]
    return " ".join(bare + named)


def short_names(names: Iterable[str], letters: int) -> dict[str, str]:
    """Map each name to a label of about that length, and no two to the same one.

    A long name loses its middle, since kernels and ids tend to differ at either end. Where that
    would make two alike, each keeps the part at which it parts from the others.
    """
    half, edge = letters // 2, letters // 6
    cut = {n: n if len(n) <= letters else f"{n[:half]}…{n[1 - half :]}" for n in names}
    labels, uses = {}, Counter[str]()
    for name, label in cut.items():
        if alike := [other for other in cut if other != name and cut[other] == label]:
            start = max(len(commonprefix([name, other])) for other in alike) - half // 2  # noqa: RUF071
            rest = name[start:]
            label = f"{name[:edge]}…{rest if len(rest) <= 5 * edge else rest[: 5 * edge - 1] + '…'}"
        uses[label] += 1
        labels[name] = label if uses[label] == 1 else f"{label} ({uses[label]})"
    return labels
