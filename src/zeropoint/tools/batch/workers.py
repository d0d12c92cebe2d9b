"""Who does the scoring: threads of this process, or the workers of a Dask cluster."""

import functools
import logging
import pickle
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from zeropoint.errors import Error, InvalidInput
from zeropoint.runtime.streaming import in_order
from zeropoint.tools.batch.scoring import Item, Scored, Scorer

Scoring = Generator[list[Scored], None, None]
Workers = Callable[[Scorer, Iterable[Sequence[Item]]], Scoring]
"""Scores each group of items, and yields the results in their order."""

_CONNECT_SECONDS = 10


def on_threads(count: int, scorer: Scorer, groups: Iterable[Sequence[Item]]) -> Scoring:
    with ThreadPoolExecutor(count, "zeropoint") as pool:
        yield from in_order((pool.submit(scorer, group) for group in groups), lambda: count)


def on_cluster(address: str, waiting: Callable[[], None], scorer: Scorer, groups: Iterable[Sequence[Item]]) -> Scoring:
    """Files travel with their tasks, so workers need no shared disk, and Dask can give a lost task to another."""
    with _connect(address) as client:
        try:
            if not client.nthreads():
                waiting()
                client.wait_for_workers(1)
            # The result of a task is made again if its worker dies, which scattered data is not.
            job = client.submit(bytes, pickle.dumps(scorer))
            futures = (client.submit(_score, job, group, pure=False) for group in groups)
            yield from in_order(futures, lambda: max(sum(client.nthreads().values()), 1))
        except Error:
            raise
        except Exception as error:
            raise InvalidInput(
                f"the cluster at {address} failed: {type(error).__name__}: {error}",
                "the same command resumes the job, once the cluster is up and its workers have this zeropoint",
            ) from error


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InvalidInput("--scheduler needs Dask", "install zeropoint with its `dask` extra") from None
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # It logs tracebacks of what we report.
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InvalidInput(
            f"cannot reach a Dask scheduler at {address}: {error}", "give the address that `dask scheduler` prints"
        ) from error


@functools.lru_cache(2)
def _scorer(job: bytes) -> Scorer:
    """Runs on a worker, and so compiles the model for that worker's CPU."""
    return pickle.loads(job)


def _score(job: bytes, group: Sequence[Item]) -> list[Scored]:
    return _scorer(job)(group)
