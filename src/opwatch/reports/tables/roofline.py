"""What limits each result of a run: its launch, memory or arithmetic."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from opwatch.model.benchmark import CONTROL_COPY, CONTROL_EMPTY, CONTROL_GEMM

_LONGEST_LAUNCH_S = 1e-3
_COPIES = r"aten::(?:copy_|_local_scalar_dense)|(?:cuda)?Memcpy.*"


@dataclass(frozen=True, slots=True)
class Ceilings:
    """What the run's controls measured; NaN where it has none, as in an import."""

    empty_kernel_s: float
    copy_bytes_per_s: float
    gemm_flops_per_s: float


def ceilings(frame: pd.DataFrame) -> Ceilings:
    """Estimate the device's best rates from one run's measurements."""

    def control(op: str, column: str) -> float:
        return float(frame.loc[frame["op"] == op, column].max())

    return Ceilings(
        control(CONTROL_EMPTY, "device_s"),
        control(CONTROL_COPY, "bytes_per_s"),
        control(CONTROL_GEMM, "flops_per_s"),
    )


def bounds(frame: pd.DataFrame) -> "pd.Series[str]":
    """For each of one run's measurements: launch, memory, compute, or empty if nothing tells."""
    roof = ceilings(frame)
    device_s = frame["device_s"]
    # The host also waits for a copy, or for anything long, and that is no cost of launching it.
    waited_for = (device_s > _LONGEST_LAUNCH_S) | frame["op"].astype(str).str.fullmatch(_COPIES)
    host_longer = frame["host_s"] * frame["host_calls"] > device_s * frame["calls"]
    launch = (device_s < 2 * roof.empty_kernel_s) | (host_longer & ~waited_for)
    # Tensor cores take half precision far past the control, so each type has its own ceiling.
    dtype = frame["params"].astype(str).str.extract(r"(?:^|,)dtype=([^,]*)")[0].fillna("")
    fastest = frame["flops_per_s"].groupby(dtype).transform("max")
    compute_share = frame["flops_per_s"] / np.maximum(fastest, roof.gemm_flops_per_s)
    memory_share = frame["bytes_per_s"] / roof.copy_bytes_per_s
    # With no controls, only a result that is near the rated bandwidth is known to be held by it.
    near_peak = frame["bytes_per_s"] >= frame["peak_bytes_per_s"] / 2
    conditions = [launch, compute_share > memory_share.fillna(0), memory_share.notna() | near_peak]
    named = np.select(conditions, ["launch", "compute", "memory"], default="")
    return pd.Series(named, index=frame.index, dtype=object)
