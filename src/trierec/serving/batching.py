"""Gathers the requests that arrive while the model is busy, so that one pass answers them all."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from queue import Full
from typing import Generic, TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")


class Lane(Generic[Job, Result]):
    """A queue and the thread that works it off. It never waits for a batch to fill: it takes what is there.

    Args:
        work: Returns a result or an exception for each job. If it raises, the batch's jobs are tried one by one.
        batch: The most jobs in one call of `work`.
        limit: The most jobs that may wait.
    """

    def __init__(self, work: Callable[[list[Job]], Sequence[Result | Exception]], batch: int, limit: int) -> None:
        self.work, self.batch, self.limit = work, batch, limit
        self._waiting: deque[tuple[Job, Future[Result]]] = deque()
        self._thread, self._working = ThreadPoolExecutor(1, "trierec-lane"), False

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def is_busy(self) -> bool:
        """Whether a new job would have to wait."""
        return self._working or bool(self._waiting)

    def submit(self, job: Job) -> asyncio.Future[Result]:
        """Queue a job.

        Raises:
            queue.Full: `limit` jobs are waiting already.
        """
        if len(self._waiting) >= self.limit:
            raise Full
        future: Future[Result] = Future()
        self._waiting.append((job, future))
        self._thread.submit(self._take)
        return asyncio.wrap_future(future)

    def _take(self) -> None:
        taken = [self._waiting.popleft() for _ in range(min(len(self._waiting), self.batch))]
        if wanted := [(job, future) for job, future in taken if future.set_running_or_notify_cancel()]:
            self._working = True
            outcomes, self._working = self._outcomes([job for job, _ in wanted]), False
            for (_, future), outcome in zip(wanted, outcomes, strict=True):
                if isinstance(outcome, Exception):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)

    def _outcomes(self, jobs: list[Job]) -> Sequence[Result | Exception]:
        try:
            return self.work(jobs)
        except Exception as error:
            return [error] if len(jobs) == 1 else [self._outcomes([job])[0] for job in jobs]
