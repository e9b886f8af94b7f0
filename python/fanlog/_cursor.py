"""Fetching a cursor's batches."""

from __future__ import annotations

import random
import time
from typing import Any
from urllib.parse import quote

from ._batch import Batch, milliseconds
from ._errors import UnavailableError
from ._record import unpack
from ._transport import Transport, log

# The longest that the server lets a fetch wait.
MAX_WAIT = 60.0


def _back_off(failures: int) -> None:
    time.sleep(min(0.05 * 2.0 ** min(failures, 10), 5.0) * random.uniform(0.5, 1.0))


class Cursor:
    """A named place in the stream. Threads and processes that share one get different shards.

    Iterating gives batches for ever, and waits while fanlog cannot be reached. It can go on after
    any error that it raises.
    """

    def __init__(self, transport: Transport, name: str, request: dict[str, Any]) -> None:
        self.name = name
        self._transport = transport
        self._request = request
        self._lease = request["lease_ms"] / 1000
        self._last_shard: str | None = None

    def __iter__(self) -> Cursor:
        return self

    def __next__(self) -> Batch:
        failures = 0
        while True:
            try:
                batch = self.fetch()
            except UnavailableError as error:
                failures += 1
                log.warning("%s; trying again", error)
                _back_off(failures)
                continue
            failures = 0
            if batch is not None:
                return self._pace(batch)

    def fetch(self, timeout: float = 20.0) -> Batch | None:
        """Gives the next batch, or None if none comes in this many seconds.

        A timeout near 0 can end while the records are still being read from disk.
        """
        route, end = f"cursors/{quote(self.name, safe='')}/fetch", time.monotonic() + timeout
        while True:
            wait = milliseconds(min(max(end - time.monotonic(), 0.0), MAX_WAIT))
            reply = self._transport.call("POST", route, {**self._request, "wait_ms": wait}, unpack)
            if reply is not None:
                fields, records = reply
                for skipped in fields["skipped"]:
                    log.warning("skipping a record that does not decode: %s", skipped)
                return Batch(self._transport, fields, records, self._lease)
            if time.monotonic() >= end:
                return None

    def _pace(self, batch: Batch) -> Batch:
        """Delays a batch that keeps coming back, but only if no other shard has records."""
        last, self._last_shard = self._last_shard, batch.shard_id
        if batch.attempt > 1 and last == batch.shard_id:
            try:
                time.sleep(min(0.05 * batch.attempt, 1.0, self._lease / 10))
            except BaseException:
                with batch:
                    raise
        return batch
