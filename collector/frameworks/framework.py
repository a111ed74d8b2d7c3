"""What the collector needs of a framework. `tests/collector/frameworks` holds each to it."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from numpy.typing import NDArray

if TYPE_CHECKING:
    from opwatch.collector.devices.device import Device


class Framework:
    """The defaults suit a framework that has no tensors and no state of its own."""

    # It runs on a stream of its own, so our events cannot time it and `wait` has to be called.
    has_own_stream: ClassVar[bool] = False

    def __init__(self, device: "Device") -> None:
        self._device = device

    def handle(self) -> Any:
        """Our device, as this framework names it."""
        raise NotImplementedError

    def owns(self, value: object) -> bool:
        """Whether the value is one of its tensors."""
        return False

    def leaves(self, container: object) -> Sequence[object] | None:
        """What a container of its own kind holds, or None if it is no such thing."""
        return None

    def to_host(self, tensor: Any) -> NDArray[Any]:
        """A copy for NumPy. A float format that NumPy lacks may come as float32."""
        raise NotImplementedError

    def to_device(self, tensor: Any) -> Any:
        """A copy on our device, with the same dtype and layout."""
        raise NotImplementedError

    def overwrite(self, tensor: Any, values: NDArray[Any]) -> bool:
        """Write into the tensor's own memory, or return False if that cannot be done."""
        return False

    def shares_memory(self, one: Any, other: Any) -> bool:
        return one is other

    def wait(self, tensor: Any) -> None:
        """Return once it is computed, where waiting for our device is not enough."""

    def seed(self, number: int) -> None:
        """Seed its global random generators."""

    def switches(self) -> Mapping[str, object]:
        """Its global settings that a set-up may change, such as whether TF32 is allowed."""
        return {}

    def enter(self, switches: Mapping[str, object]) -> None:
        """Make our stream its current one, and put those settings in force."""

    def allocated_bytes(self, run: Callable[[], object]) -> int | None:
        """Make one call, and give the peak of what its allocator handed out. None is unknown."""
        run()
        return 0

    def is_out_of_memory(self, error: BaseException) -> bool:
        return False

    def release_memory(self) -> None:
        """Hand its cached allocations back."""

    def environment(self) -> Mapping[str, str]:
        """What decides its speed, beyond its package's version."""
        return {}
