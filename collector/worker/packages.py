"""The installed packages that this process has imported, with their versions."""

import re
import sys
from collections import defaultdict
from functools import cache
from importlib import metadata
from typing import Any

# In a wheel's RECORD: a package at any depth, as namespaces are shared, or a top-level module.
_MODULE = re.compile(r"^(?:([\w/]+)/__init__\.py|(\w+)(?:\.[\w-]+)?\.(?:py|so)),", re.MULTILINE)
_OURS = "opwatch"


def imported() -> dict[str, str]:
    """Map each distribution's normalised name, such as `torch`, to its version."""
    owners = _owners(tuple(sys.path))
    return dict(sorted(owners[name] for name in owners.keys() & set(sys.modules)))


@cache
def _owners(path: tuple[str, ...]) -> dict[str, tuple[str, str]]:
    """For each module, the distribution that installs it. The first of a name hides the rest."""
    owners = defaultdict(list)
    seen = {"", _OURS}
    for distribution in metadata.distributions(path=list(path)):
        fields: Any = distribution.metadata
        name = re.sub(r"[-_.]+", "-", fields.get("Name", "")).lower()
        if name not in seen and (version := fields.get("Version")):
            seen.add(name)
            for module in set(_modules(distribution, name)):
                owners[module].append((name, version))
    # One that several install, as NVIDIA's wheels do `nvidia`, shows none of them to be in use.
    return {module: found[0] for module, found in owners.items() if len(found) == 1}


def _modules(distribution: metadata.Distribution, name: str) -> list[str]:
    listed = _MODULE.findall(distribution.read_text("RECORD") or "")
    # Python imports an installer's hooks, such as `__editable___finder`, by itself.
    found = [(package or module).replace("/", ".") for package, module in listed]
    public = [module for module in found if not module.startswith("_")]
    # An editable install lists none of its modules.
    return public or (distribution.read_text("top_level.txt") or name.replace("-", "_")).split()
