"""Carrying steps out on asyncio, with connections kept for reuse."""

from __future__ import annotations

import asyncio
import ssl
import weakref
from contextlib import suppress
from typing import Any

from ._async_connection import AsyncConnection
from ._errors import FanlogError
from ._server import Reply, Server
from ._steps import Call, Pause, Steps, T, advance

# The longest that a task which is cancelled takes over giving a batch back.
PARTING_TIME = 1.0


def _close_all(idle: list[AsyncConnection]) -> None:
    while idle:
        idle.pop().close()


class AsyncTransport:
    """Tasks may share one."""

    def __init__(self, server: Server, *, holds: bool = False) -> None:
        self._server = server
        # A connection that holds a cursor must not be replaced in silence.
        self._holds = holds
        self._idle: list[AsyncConnection] = []
        self._holders: weakref.WeakSet[AsyncTransport] = weakref.WeakSet()
        weakref.finalize(self, _close_all, self._idle)

    def holder(self) -> AsyncTransport:
        """One with a connection of its own, which is closed along with this one's."""
        holder = AsyncTransport(self._server, holds=True)
        self._holders.add(holder)
        return holder

    def is_connected(self) -> bool:
        return bool(self._idle)

    def close(self) -> None:
        _close_all(self._idle)
        for holder in list(self._holders):
            holder.close()

    async def run(self, steps: Steps[T]) -> T:
        outcome: Any = None
        while True:
            try:
                step = advance(steps, outcome)
            except StopIteration as end:
                result: T = end.value
                return result
            if isinstance(step, Pause):
                outcome = await asyncio.sleep(step.seconds, None)
                continue
            try:
                outcome = await self._call(step)
            except FanlogError as error:
                outcome = error

    async def settle(self, steps: Steps[T]) -> T:
        """As `run`. If the task is cancelled meanwhile, the batch must not be left out."""
        running = asyncio.ensure_future(self.run(steps))
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            with suppress(FanlogError, asyncio.TimeoutError):
                await asyncio.wait_for(running, PARTING_TIME)
            raise

    async def _call(self, call: Call) -> Any:
        with self._server.reaching():
            reply = await self._exchange(call)
        return self._server.interpret(call, reply)

    async def _exchange(self, call: Call) -> Reply:
        while True:
            idle = self._take_idle()
            connection = idle or await AsyncConnection.open(self._server)
            try:
                reply = await connection.exchange(self._server, call)
            except asyncio.CancelledError:
                await self._part_from(connection, call)
                raise
            except BaseException as error:
                connection.close()
                # The server closes a connection that has been idle.
                is_stale = idle and isinstance(error, (ConnectionError, ssl.SSLEOFError))
                if is_stale and not self._holds:
                    continue
                raise
            if reply.headers["Connection"] == "close":
                connection.close()
            else:
                self._idle.append(connection)
            return reply

    async def _part_from(self, connection: AsyncConnection, call: Call) -> None:
        """A batch whose reply nobody reads would hold its shard up until its lease ends."""

        async def give_back() -> None:
            if batch := await connection.abandon():
                await self._call(Call(f"batches/{batch}/return", {}))

        try:
            if call.route.endswith("/fetch") and not self._holds:
                with suppress(FanlogError, asyncio.TimeoutError):
                    await asyncio.wait_for(give_back(), PARTING_TIME)
        finally:
            connection.close()

    def _take_idle(self) -> AsyncConnection | None:
        while self._idle:
            if (connection := self._idle.pop()).is_of_this_loop():
                return connection
            connection.close()
        return None
