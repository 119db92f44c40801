"""Run short kernel calls on threads. Between calls, Python reports progress and handles Ctrl-C."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from threading import Lock
from typing import Any

lazy from threadpoolctl import ThreadpoolController

type ProgressCallback = Callable[[str, float], None]

_progress_callback: ContextVar[ProgressCallback | None] = ContextVar("progress", default=None)
_QUEUED_TASKS_PER_THREAD = 16


@contextmanager
def report_progress(callback: ProgressCallback | None) -> Iterator[None]:
    """Have `run_tasks` on this thread call `callback(step name, completed fraction)`."""
    token = _progress_callback.set(callback)
    try:
        yield
    finally:
        _progress_callback.reset(token)


def run_tasks[Task, Result](
    step_name: str, function: Callable[[Task], Result], tasks: Sequence[Task], thread_count: int
) -> list[Result]:
    """Return `function(task)` for each task, in order. An exception cancels the queued tasks."""
    callback = _progress_callback.get()
    results = []
    pool = ThreadPoolExecutor(thread_count)  # starts no thread until a task is submitted
    try:
        outputs: Iterator[Result] = map(function, tasks)
        if thread_count > 1 and len(tasks) > 1:
            outputs = pool.map(function, tasks, buffersize=_QUEUED_TASKS_PER_THREAD * thread_count)
        for output in outputs:
            results.append(output)
            if callback:
                callback(step_name, len(results) / len(tasks))
    finally:
        pool.shutdown(cancel_futures=True)
    return results


class _BlasLimit:
    """The limit is global, so the first user sets it and the last one restores the old value."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._user_count = 0
        self._limiter: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._user_count:
                self._limiter = _get_thread_controller().limit(limits=1, user_api="blas")
            self._user_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._user_count -= 1
            if not self._user_count:
                self._limiter.restore_original_limits()


_BLAS_LIMIT = _BlasLimit()


def limit_blas_threads() -> _BlasLimit:
    """Return a context in which BLAS adds no threads to those that the caller chose."""
    return _BLAS_LIMIT


@cache
def _get_thread_controller() -> ThreadpoolController:
    return ThreadpoolController()
