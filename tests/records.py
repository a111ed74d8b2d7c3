"""Made-up records, short to write."""

from datetime import UTC, datetime, timedelta

from opwatch.model.benchmark import Benchmark
from opwatch.model.metric import DEVICE, FIRST_CALL, HOST, WALL, Better, Metric
from opwatch.model.result import Flag, Kernel, Result, Samples, Status, Telemetry, known_values
from opwatch.model.run import Run, RunRecord, Scope, Shard, Testbed

TOKENS = Metric("tokens_per_s", "1/s", Better.HIGHER)
GPU_A = Testbed("gpu-a", "H100")
FIRST_NIGHT = datetime(2026, 3, 1, 3, 10, tzinfo=UTC)


def result(name, device_us=100.0, host_us=None, values=None, **fields):
    times = known_values({DEVICE: device_us and device_us * 1e-6, HOST: host_us and host_us * 1e-6})
    return Result(Benchmark.parse(name), values=times | (values or {}), **fields)


def record(results, night=0, testbed=GPU_A, complete=True, **fields):
    defaults = {"id": f"{testbed.name}-{night}", "started_at": FIRST_NIGHT + timedelta(days=night)}
    return RunRecord(Run(testbed=testbed, **defaults | fields), list(results), complete)


def everything(values=None, flags=Flag):
    """A run with every field of every record set."""
    full = Result(
        Benchmark.of("conv", {"dtype": "float16", "x": (8, 64)}, "cudnn", {"algorithm": "fft"}),
        values={DEVICE: 1.25e-4, HOST: 1.5e-5, WALL: 1.5e-4, FIRST_CALL: 0.25} | (values or {}),
        noise=0.004,
        calls=2**33,
        host_calls=3,
        work_bytes=2.0**34,
        work_flops=1e12,
        peak_bytes_per_s=3.35e12,
        flags=frozenset(flags),
        library="cudnn",
        algorithm="fft",
        workspace_bytes=2**35,
        math_type="tensor_op",
        telemetry=Telemetry(1980, 2619, 61, 412.5, 0x24, 1),
        samples=Samples((1.24e-4, 1.26e-4), (1.5e-5,), (1.5e-4, 1.6e-4, 1.4e-4)),
        kernels=(Kernel("fft<float>", 2, 1e-4, "8x1x1", "256x1x1", 32, 1024), Kernel("b", 1, 2e-5)),
    )
    skipped = Result(Benchmark("añadir"), Status.SKIPPED, "needs cuDNN 9")
    run = Run(
        "00112233aabbccdd",
        GPU_A,
        FIRST_NIGHT.replace(microsecond=123456),
        environment={"cudnn": "9.19.0", "cuda": "13.0", "driver": "580.65"},
        commit="abc123",
        branch="main",
        labels={"team": "kernels"},
        scope=Scope(("/suites/a.py",), ("conv*",), quick=True, shard=Shard(2, 4)),
        nightly=True,
        remeasured=True,
        simulated=True,
        excluded=True,
    )
    return RunRecord(run, [full, skipped], notes=("CUPTI is missing",))
