"""JAX, which runs on a stream of its own and returns before its work is done."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from numpy.typing import NDArray

from opwatch.collector.frameworks.framework import Framework

if TYPE_CHECKING:
    from opwatch.collector.devices.device import Device


class Adapter(Framework):
    has_own_stream = True

    def __init__(self, device: "Device") -> None:
        super().__init__(device)
        # Or JAX makes a context on every card, as it starts.
        if device.kind == "cuda" and jax.config.values["jax_cuda_visible_devices"] == "all":
            jax.config.update("jax_cuda_visible_devices", str(device.index))
        # Arrays that name no device go to the first GPU.
        if device.index and jax.config.jax_default_device is None:
            # Some library may have imported a JAX with no CUDA, which only its own users feel.
            with suppress(RuntimeError):
                jax.config.update("jax_default_device", self.handle())

    def handle(self) -> Any:
        if self._device.kind == "cpu":
            return jax.devices("cpu")[0]
        found = jax.devices("cuda")
        self._device.xp.cuda.runtime.setDevice(self._device.index)  # starting may change the card
        return next(each for each in found if each.local_hardware_id == self._device.index)

    def owns(self, value: object) -> bool:
        return isinstance(value, jax.Array)

    def leaves(self, container: object) -> Sequence[object] | None:
        found = jax.tree.leaves(container)
        return None if len(found) == 1 and found[0] is container else found

    def to_host(self, tensor: jax.Array) -> NDArray[Any]:
        if jax.dtypes.issubdtype(tensor.dtype, jax.dtypes.prng_key):
            tensor = jax.random.key_data(tensor)
        return np.array(tensor)

    def to_device(self, tensor: jax.Array) -> Any:
        return jax.device_put(tensor, self.handle(), may_alias=False).block_until_ready()

    def wait(self, tensor: jax.Array) -> None:
        tensor.block_until_ready()

    def allocated_bytes(self, run: Callable[[], object]) -> int | None:
        """JAX's allocator has no peak that can be reset, but XLA plans each executable's memory.

        Compiling afresh shows which executables the call runs. Of several, the peak is unknown.
        """
        client = self.handle().client
        jax.clear_caches()
        earlier = client.live_executables()
        run()
        new = [each for each in client.live_executables() if not any(each is e for e in earlier)]
        if len(new) != 1:
            return None
        plan = new[0].get_compiled_memory_stats()
        return int(plan.temp_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes)

    def is_out_of_memory(self, error: BaseException) -> bool:
        return isinstance(error, RuntimeError) and "RESOURCE_EXHAUSTED" in str(error)
