"""One side's worker in one pair. It is stopped whenever it has not been asked for something."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from opwatch.collector.collect import Request, worker_settings
from opwatch.collector.devices.choice import DeviceChoice
from opwatch.collector.worker import protocol
from opwatch.collector.worker.listing import load_suite
from opwatch.collector.worker.process import START_TIMEOUT_S, WorkerLost, WorkerProcess
from opwatch.experiments.as_loaded import Loaded
from opwatch.experiments.side_names import SideFailed
from opwatch.experiments.tools import Deadline
from opwatch.experiments.workspace import Ready
from opwatch.model.benchmark import Benchmark
from opwatch.model.errors import BadInput, Unavailable


class SideWorker:
    benchmarks: Sequence[Benchmark]
    opened: protocol.Opened

    def __init__(
        self,
        ready: Ready,
        request: Request,
        choice: DeviceChoice,
        deadline: Deadline,
        loaded: Loaded,
    ) -> None:
        self._ready, self._request, self._choice = ready, request, choice
        self._deadline, self._loaded = deadline, loaded
        self._worker: WorkerProcess | None = None
        self.is_on_gpu = choice.kind == "cuda"

    def start(self) -> None:
        """Start a fresh process, unless one is there."""
        if self._worker:
            return
        ready, choice = self._ready, self._choice
        scope = replace(self._request.scope, suites=ready.suites)
        load = protocol.Load(choice.kind, scope, named=ready.named or None)
        try:
            listed = load_suite(self._arranged, load, choice.index, self._limit_s(START_TIMEOUT_S))
        except (BadInput, Unavailable, WorkerLost) as error:
            self._deadline.check()
            raise SideFailed(ready.side, self._in_own_terms(error)) from None
        self._worker, self.benchmarks = listed.worker, listed.benchmarks
        ready.named.update(listed.load.named or {})
        try:
            answers = self.ask(protocol.Open(choice.index, with_packages=False), START_TIMEOUT_S)
        except (WorkerLost, Unavailable) as error:
            self._deadline.check()
            raise Unavailable(f"The side '{ready.side}' cannot open the device: {error}") from None
        (self.opened,) = (each for each in answers if isinstance(each, protocol.Opened))

    def _arranged(self) -> WorkerProcess:
        self._deadline.check()
        with ExitStack() as stack:
            settings = worker_settings(self._choice.kind)
            worker = stack.enter_context(WorkerProcess(settings, self._ready.launch))
            list(worker.ask(self._ready.arrange, START_TIMEOUT_S))
            stack.pop_all()
        return worker

    def _limit_s(self, at_least_s: float) -> float:
        return min(max(self._request.timeout_s, at_least_s), self._deadline.left_s)

    def ask(self, request: object, at_least_s: float = 0) -> list[object]:
        """It raises `WorkerLost` for a crash or a hang, after which it must be started again."""
        assert self._worker is not None
        self._deadline.check()
        self._worker.resume()
        try:
            answers = list(self._worker.ask(request, self._limit_s(at_least_s)))
        except WorkerLost:
            self.close()
            self._deadline.check()
            raise
        self._worker.pause()
        return answers

    def survey(self) -> None:
        (surveyed,) = self.ask(protocol.Survey(), START_TIMEOUT_S)
        assert isinstance(surveyed, protocol.Surveyed)
        self._loaded.versions |= {**surveyed.versions, **self.opened.environment}
        self._loaded.files.update(surveyed.files)

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.close()

    def _in_own_terms(self, error: Exception) -> str:
        """A checkout's folder is gone by the time that anyone reads the message."""
        text = str(error)
        if checkout := self._ready.checkout:
            text = text.replace(f"{checkout.folder}/", "")
        return text[:1].lower() + text[1:]
