"""Fetching a cursor's batches."""

from __future__ import annotations

from ._async_transport import AsyncTransport
from ._batch import AsyncBatch, Batch
from ._cursor_rules import USUAL_WAIT, CursorRules
from ._transport import Transport
from ._window import AsyncWindows, Windows

WINDOW_BYTES = 64 << 20


class Cursor:
    """A named place in the stream. Threads and processes that share one get different shards.

    Iterating gives batches for ever, and waits while fanlog cannot be reached. It can go on after
    any error that it raises.
    """

    def __init__(self, transport: Transport, rules: CursorRules) -> None:
        self.name = rules.name
        self._transport, self._rules = transport, rules

    def __iter__(self) -> Cursor:
        return self

    def __next__(self) -> Batch:
        return Batch(self._transport, self._transport.run(self._rules.next()))

    def fetch(self, timeout: float = USUAL_WAIT) -> Batch | None:
        """Gives the next batch, or None if none comes in this many seconds.

        A timeout near 0 can end while the records are still being read from disk.
        """
        fetched = self._transport.run(self._rules.fetch(timeout))
        return Batch(self._transport, fetched) if fetched else None

    def windows(self, seconds: float, *, max_bytes: int = WINDOW_BYTES) -> Windows:
        """Gathers records for so many seconds, or until they have `max_bytes` of data.

        No other client can read the cursor meanwhile.
        """
        return Windows(self._transport, self._rules, seconds, max_bytes)


class AsyncCursor:
    """As `Cursor`, for `async for`. A task that is waiting for a batch can be cancelled."""

    def __init__(self, transport: AsyncTransport, rules: CursorRules) -> None:
        self.name = rules.name
        self._transport, self._rules = transport, rules

    def __aiter__(self) -> AsyncCursor:
        return self

    async def __anext__(self) -> AsyncBatch:
        return AsyncBatch(self._transport, await self._transport.run(self._rules.next()))

    async def fetch(self, timeout: float = USUAL_WAIT) -> AsyncBatch | None:
        """As `Cursor.fetch`."""
        fetched = await self._transport.run(self._rules.fetch(timeout))
        return AsyncBatch(self._transport, fetched) if fetched else None

    def windows(self, seconds: float, *, max_bytes: int = WINDOW_BYTES) -> AsyncWindows:
        """As `Cursor.windows`."""
        return AsyncWindows(self._transport, self._rules, seconds, max_bytes)
