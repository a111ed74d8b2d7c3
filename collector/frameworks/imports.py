"""Acts as soon as a suite has imported a framework, be that at its top or inside a function."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_waiting: dict[str, list[Callable[[], object]]] = {}


def after_import(name: str, action: Callable[[], object]) -> None:
    """Call `action` now if the package is imported, and otherwise at the end of its import."""
    if sys.modules.get(name):
        action()
        return
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    _waiting.setdefault(name, []).append(action)


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        # An editable install, as of a framework built from source, has a finder of its own.
        finders = (each for each in sys.meta_path if each is not _Finder)
        spec = next(filter(None, (each.find_spec(name, path, target) for each in finders)), None)
        if spec and spec.origin:  # a bare folder of that name has none
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_then_act(module: ModuleType) -> None:
                execute(module)
                for action in _waiting.pop(module.__name__, ()):
                    action()

            loader.exec_module = execute_then_act
        return spec
