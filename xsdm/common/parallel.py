"""Threads for in-memory work, and progress for long work. Only the outermost loop is parallel."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

import dask
from dask.system import CPU_COUNT
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

if TYPE_CHECKING:
    from distributed import Client

Item = TypeVar("Item")
Result = TypeVar("Result")

_SERIAL_SCHEDULERS = ("sync", "synchronous", "single-threaded")
_thread = threading.local()


def _is_worker() -> bool:
    return getattr(_thread, "share", None) is not None


def active_client() -> "Client | None":
    """The ``distributed`` client that dask would compute on, or None."""
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    return client if hasattr(client, "scheduler_info") else None


def thread_count() -> int:
    """As dask's threaded scheduler would use: ``num_workers``, or all the cores."""
    if _is_worker():
        return int(_thread.share)
    if dask.config.get("scheduler", None) in _SERIAL_SCHEDULERS:
        return 1
    return int(dask.config.get("num_workers", None) or CPU_COUNT)


@contextmanager
def _with_share(threads: int) -> Iterator[None]:
    before = getattr(_thread, "share", None)
    _thread.share = threads
    try:
        yield
    finally:
        _thread.share = before


def serial() -> AbstractContextManager[None]:
    """Mark this thread as one of many, so that nothing it calls starts threads."""
    return _with_share(1)


def one_task_of(count: int) -> AbstractContextManager[None]:
    """Let a dask task use the threads that so few tasks would leave idle."""
    threads = thread_count()
    threads = min(threads, _cluster_threads() or threads)
    return _with_share(max(threads // count, 1))


def _cluster_threads() -> int | None:
    """Those of the cluster's worker on which this runs, if any. Its machine may have far more."""
    if "distributed" in sys.modules:
        from distributed import get_worker

        with suppress(ValueError):
            return int(get_worker().state.nthreads)
    return None


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 - SciPy brings a second BLAS, which must be loaded to be found.

    return ThreadpoolController().select(user_api="blas")


class WhileAnyThread:
    """A setting of the whole process, which holds from the first thread in to the last one out."""

    def __init__(self, setting: Callable[[], AbstractContextManager[object]]) -> None:
        self._setting = setting
        self._held = ExitStack()
        self._lock = threading.Lock()
        self._users = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._held.enter_context(self._setting())
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._held.close()


one_blas_thread = WhileAnyThread(lambda: _blas().limit(limits=1))
"""Keeps BLAS serial while any fit runs: results then repeat, whatever the core count."""


def progress(label: str | None, total: int) -> tqdm:
    """A bar that appears after two seconds, in terminals and notebooks but not in logs."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    hidden = label is None or not watched or _is_worker()
    return tqdm(desc=label, total=total, delay=2, leave=False, disable=hidden)


def map_threads(
    function: Callable[[Item], Result], items: Iterable[Item], label: str | None = None
) -> list[Result]:
    listed = list(items)
    threads = min(thread_count(), len(listed))
    if threads <= 1 and label is None:
        return [function(item) for item in listed]

    def in_worker(item: Item) -> Result:
        with serial():
            return function(item)

    results = []
    with progress(label, len(listed)) as bar, ThreadPoolExecutor(max(threads, 1)) as pool:
        for result in pool.map(in_worker, listed) if threads > 1 else map(function, listed):
            results.append(result)
            bar.update()
    return results


@contextmanager
def meanwhile(function: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
    """Run Python-bound work on a thread while the block runs kernels; yields a getter."""
    if thread_count() == 1:
        yield cache(function)
        return

    def in_worker() -> Result:
        with serial():
            return function()

    with ThreadPoolExecutor(1) as pool:
        yield pool.submit(in_worker).result


def compute(collections: list[Any], label: str) -> list[Any]:
    """``dask.compute`` with a progress bar, on whichever scheduler is active."""
    client = active_client()
    if client is None:
        return _compute_locally(collections, label)
    from distributed import as_completed

    futures = client.compute(collections)
    try:
        with progress(label, len(futures)) as bar:
            for future in as_completed(futures, loop=client.loop):
                if future.status != "finished":
                    future.result()
                bar.update()
        return client.gather(futures)
    except BaseException:
        client.cancel(futures)  # Only now: a late cancellation would hit a repeat of this call.
        raise


def can_use_cluster() -> bool:
    """A task must not wait for other tasks, which may be waiting for its thread."""
    return not _is_worker() and _cluster_threads() is None and active_client() is not None


def _compute_locally(collections: list[Any], label: str) -> list[Any]:
    with progress(label, 0) as bar:

        def start(graph: object, state: dict[str, Sized]) -> None:
            bar.total = len(state["ready"]) + len(state["waiting"])

        # Passed, not registered: dask's list of active callbacks is shared between threads.
        callbacks = [(None, start, None, lambda *task: bar.update(), None)]
        return list(dask.compute(*collections, callbacks=callbacks))
