"""Sharing work with other jobs that need the same samples."""

from collections.abc import Generator
from contextlib import ExitStack

from effdim.storage.cache import Cache


def claimed_batches(
    cache: Cache, keys: dict[int, str], size: int
) -> Generator[list[int], None, None]:
    """The keys' numbers, up to `size` at a time, claimed until the next batch is asked for.

    What another job holds is passed over, and waited for when nothing else is left. That job
    may have finished it by then, so look in the cache again.
    """
    pending = dict(keys)
    while pending:
        with ExitStack() as claims:
            batch: list[int] = []
            for number, key in pending.items():
                if claims.enter_context(cache.claim(key, wait=False)):
                    batch.append(number)
                if len(batch) == size:
                    break
            if not batch:
                batch = [next(iter(pending))]
                claims.enter_context(cache.claim(pending[batch[0]], wait=True))
            yield batch
        for number in batch:
            del pending[number]
