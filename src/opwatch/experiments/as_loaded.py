"""What really differed between two sides, going by what their processes loaded."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import opwatch
from opwatch.experiments.overlays import Overlay
from opwatch.experiments.workspace import Checkout, Ready
from opwatch.model.explanation import COMMIT, Change

_ABSENT = "not loaded"


@dataclass
class Loaded:
    """What one side's processes have reported so far."""

    versions: dict[str, str] = field(default_factory=dict)
    files: set[str] = field(default_factory=set)


def changes_as_loaded(sides: tuple[Ready, Ready], loaded: tuple[Loaded, Loaded]) -> list[Change]:
    """Of the packages that only one side loaded, only those that a side names are listed."""
    before, after = sides
    old, new = (each.versions for each in loaded)
    named = {*before.side.releases, *after.side.releases}
    found = _differing(old, new, (old.keys() & new.keys()) | named, _ABSENT)
    old, new = ({f"${name}": v or "empty" for name, v in s.side.variables.items()} for s in sides)
    found += _differing(old, new, {*old, *new}, "as inherited")
    first, second = (ready.checkout and ready.checkout.commit for ready in sides)
    if first != second and first and second:
        found.append(Change(COMMIT, first, second))
    elif first != second:
        found.append(
            Change("code", *(c[:10] if c else "the working tree" for c in (first, second)))
        )
    return found


def _differing(
    old: Mapping[str, str], new: Mapping[str, str], names: set[str], absent: str
) -> list[Change]:
    every = (Change(name, old.get(name, absent), new.get(name, absent)) for name in sorted(names))
    return [change for change in every if change.before != change.after]


def without_effect(ready: Ready, loaded: Loaded) -> Iterator[str]:
    """Warn of each part of a side that is not what ran. A warning starts with that part."""
    files = [Path(file) for file in sorted(loaded.files)]
    for overlay in ready.overlays:
        asked = ready.side.releases.get(overlay.package)
        if asked and (cause := _overlay_unused(overlay, files)):
            yield f"pip:{overlay.package}=={asked} did not take effect: {cause}."
    if ready.checkout and (cause := _checkout_unused(ready, ready.checkout, files)):
        yield f"git:{ready.side.revision} did not take effect: {cause}."


def _overlay_unused(overlay: Overlay, files: list[Path]) -> str | None:
    folder = overlay.folder.resolve()
    own = {file for file in files if {overlay.folder, folder} & set(file.parents)}
    # A toolkit's libcudnn.so.9.8.0 stands in for a wheel's libcudnn.so.9, and so does .so.8.
    libraries = tuple(f"{path.name.partition('.so')[0]}.so" for path in overlay.libraries)
    if rival := next((f for f in files if f.name.startswith(libraries) and f not in own), None):
        return f"{rival} was loaded{' as well' if own else ''}"
    if own:
        return None
    modules = [path.relative_to(overlay.folder) for path in overlay.folder.glob("*/__init__.py")]
    modules += [Path(path.name) for path in overlay.folder.glob("*.py")]
    rivals = (
        f for f in files for module in modules if f.parts[-len(module.parts) :] == module.parts
    )
    if rival := next(rivals, None):
        return f"{rival} was imported in its place"
    return "nothing that the suite ran loaded it"


def _checkout_unused(ready: Ready, checkout: Checkout, files: list[Path]) -> str | None:
    """An editable install, for one, leads back to the working tree from any checkout."""
    suites = [Path(suite) for suite in ready.suites]
    ours = Path(opwatch.__file__).parent
    elsewhere = (checkout.folder, ready.prefix, ours, *(part.resolve() for part in ours.iterdir()))
    for file in files:
        is_theirs = file.is_relative_to(checkout.working_tree) and file not in suites
        if is_theirs and "site-packages" not in file.parts and not {*elsewhere} & {*file.parents}:
            twin = checkout.folder / file.relative_to(checkout.working_tree)
            # A suite that the revision lacks may bring the helpers that lie beside it.
            is_helper = file.suffix == ".py" and any(file.parent == s.parent for s in suites)
            if twin.exists() or not is_helper:
                return f"{file} was loaded from the working tree"
    if not any(file.is_relative_to(checkout.folder) for file in files):
        return "the suite loaded nothing from the checkout"
    return None
