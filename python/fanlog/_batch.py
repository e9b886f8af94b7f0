"""A batch of records, which is acknowledged or given back."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from types import TracebackType

from ._async_transport import AsyncTransport
from ._batch_rules import BatchRules, Fetched
from ._record import Record
from ._transport import Transport


class Batch(BatchRules):
    """Consecutive records of one shard, which sends no more until these are settled.

    Leaving a `with` block acknowledges the records that a loop over the batch, or over its
    `records`, has gone past. The rest come again, and an exception gives the batch back. A loop
    also extends the lease for as long as it moves on.
    """

    def __init__(self, transport: Transport, fetched: Fetched) -> None:
        super().__init__(fetched)
        self._transport = transport

    def __enter__(self) -> Batch:  # noqa: PYI034 (Python 3.9 has no Self)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._transport.run(self._leave(error))

    def ack(self, count: int | None = None, *, durable: bool = False) -> None:
        """Acknowledges the first `count` records; the rest come again.

        With no count, it covers the records that have been handed out, by a loop or else by index,
        or all if none was. While more can follow, the batch stays yours, so you can call this after
        each record.

        The acknowledgement is on disk at the log's next sync, or with `durable` when this returns.
        """
        self._transport.run(self._ack(count, durable=durable))

    def give_back(self, reason: str | BaseException | None = None) -> None:
        """Has the batch come again. `fanlog status` shows the reason."""
        self._transport.run(self._give_back(reason))

    def extend(self, lease: float | None = None) -> None:
        """Starts the lease again from now, with this many seconds or as many as before."""
        self._transport.run(self._extend(lease))

    def dead_letter(self, record: Record, reason: str | BaseException) -> str:
        """Keeps one of the records as a dead letter, and gives its id. Go on with the batch."""
        return self._transport.run(self._dead_letter(record, reason))

    def _keep_lease(self) -> None:
        self._transport.run(self._extend_quietly())


class AsyncBatch(BatchRules):
    """As `Batch`, for `async with`. Loop over it with `for` or with `async for`.

    If the task is cancelled in the block, the batch is given back.
    """

    def __init__(self, transport: AsyncTransport, fetched: Fetched) -> None:
        super().__init__(fetched)
        self._transport = transport
        self._event_loop = asyncio.get_running_loop()
        self._extending: Future[None] | None = None

    async def __aenter__(self) -> AsyncBatch:  # noqa: PYI034 (Python 3.9 has no Self)
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        await self._transport.settle(self._leave(error))

    def __aiter__(self) -> AsyncIterator[Record]:
        return _AsyncLoop(iter(self))

    async def ack(self, count: int | None = None, *, durable: bool = False) -> None:
        """As `Batch.ack`."""
        await self._transport.settle(self._ack(count, durable=durable))

    async def give_back(self, reason: str | BaseException | None = None) -> None:
        """As `Batch.give_back`."""
        await self._transport.settle(self._give_back(reason))

    async def extend(self, lease: float | None = None) -> None:
        """As `Batch.extend`."""
        await self._transport.run(self._extend(lease))

    async def dead_letter(self, record: Record, reason: str | BaseException) -> str:
        """As `Batch.dead_letter`."""
        return await self._transport.run(self._dead_letter(record, reason))

    def _keep_lease(self) -> None:
        if self._extending is None or self._extending.done():
            # A loop can run in another thread, as with `asyncio.to_thread`.
            extending = self._transport.run(self._extend_quietly())
            self._extending = asyncio.run_coroutine_threadsafe(extending, self._event_loop)


class _AsyncLoop(AsyncIterator[Record]):
    """An async generator that is left early would count as running until it is collected."""

    def __init__(self, records: Iterator[Record]) -> None:
        self._records = records

    async def __anext__(self) -> Record:
        for record in self._records:
            return record
        raise StopAsyncIteration
