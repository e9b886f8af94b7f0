"""Minutes of records, which are acknowledged together."""

from __future__ import annotations

from ._async_transport import AsyncTransport
from ._cursor_rules import CursorRules
from ._transport import Transport
from ._window_rules import Gathered, WindowRecords, WindowRules


class Window(WindowRecords):
    """Records of any of the shards. They all come again, unless `ack` is called."""

    def __init__(self, transport: Transport, rules: WindowRules, gathered: Gathered) -> None:
        super().__init__(gathered)
        self._transport, self._rules = transport, rules

    def ack(self) -> None:
        """Acknowledges all the records. If fanlog has restarted meanwhile, they come again."""
        self._transport.run(self._rules.ack(self._gathered))


class AsyncWindow(WindowRecords):
    """As `Window`."""

    def __init__(self, transport: AsyncTransport, rules: WindowRules, gathered: Gathered) -> None:
        super().__init__(gathered)
        self._transport, self._rules = transport, rules

    async def ack(self) -> None:
        """As `Window.ack`."""
        await self._transport.settle(self._rules.ack(self._gathered))


class Windows:
    """Gives windows for ever, and waits while fanlog cannot be reached."""

    def __init__(
        self, transport: Transport, cursor: CursorRules, seconds: float, max_bytes: int
    ) -> None:
        self._transport = transport.holder()
        self._rules = WindowRules(cursor, self._transport, seconds, max_bytes)

    def __iter__(self) -> Windows:
        return self

    def __next__(self) -> Window:
        return Window(self._transport, self._rules, self._transport.run(self._rules.next()))

    def close(self) -> None:
        """Frees the cursor. What is not acknowledged comes again."""
        self._transport.close()


class AsyncWindows:
    """As `Windows`, for `async for`."""

    def __init__(
        self, transport: AsyncTransport, cursor: CursorRules, seconds: float, max_bytes: int
    ) -> None:
        self._transport = transport.holder()
        self._rules = WindowRules(cursor, self._transport, seconds, max_bytes)

    def __aiter__(self) -> AsyncWindows:
        return self

    async def __anext__(self) -> AsyncWindow:
        gathered = await self._transport.run(self._rules.next())
        return AsyncWindow(self._transport, self._rules, gathered)

    def close(self) -> None:
        """As `Windows.close`."""
        self._transport.close()
