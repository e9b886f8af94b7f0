"""The way in to one running fanlog."""

from __future__ import annotations

import os
import ssl
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic, Literal, TypeVar

from ._async_transport import AsyncTransport
from ._batch_rules import lease_ms
from ._cursor import AsyncCursor, Cursor
from ._cursor_rules import CursorRules
from ._positions import Positions
from ._server import Server
from ._steps import Call, Steps, milliseconds
from ._transport import Transport

AnyCursor = TypeVar("AnyCursor")


def _status() -> Steps[dict[str, Any]]:
    return dict((yield Call("status", method="GET")))


class _Client(ABC, Generic[AnyCursor]):
    def __init__(
        self,
        address: str | os.PathLike[str],
        *,
        stream: str | None = None,
        token: str | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self._use(Server(address, stream, token, tls))

    @abstractmethod
    def _use(self, server: Server) -> None: ...

    @abstractmethod
    def _cursor(self, rules: CursorRules) -> AnyCursor: ...

    def cursor(
        self,
        name: str,
        *,
        max_records: int = 100,
        lease: float = 60.0,
        batch_window: float = 0.0,
        filters: Sequence[Mapping[str, Any] | str] = (),
        decode: Literal["gzip", "cloudwatch-logs"] | None = None,
        skip_undecodable: bool = False,
        start_after: Iterable[str] | None = None,
    ) -> AnyCursor:
        """The cursor of this name. A new one starts at the log's oldest record.

        A batch that is not settled within `lease` seconds comes again. One that is not full waits
        for more records until its first is `batch_window` seconds old. `filters` are Lambda's
        patterns, of which a record must match one.

        With `start_after`, the cursor goes on from these positions, whatever fanlog has stored.
        Store `batch.position` by shard in the transaction that applies the batch, and pass all that
        you stored: each record then takes effect once. Only one loop may read such a cursor.
        """
        request = {
            "packed": True,
            "max_records": max_records,
            "lease_ms": lease_ms(lease),
            "filters": [filters] if isinstance(filters, (str, Mapping)) else list(filters),
            "decode": decode,
            "on_exhausted": "skip" if skip_undecodable else None,
        }
        if batch_window:
            request["batch_window_ms"] = milliseconds(batch_window)
        positions = None if start_after is None else Positions(start_after)
        return self._cursor(CursorRules(name, request, positions))


class Client(_Client[Cursor]):
    """`address` is the data directory of `fanlog run`, or the URL of its `--listen`.

    A URL needs a `token`, which is `FANLOG_TOKEN` by default. `tls` says whom an `https` URL may
    be certified by. `stream` is needed if that fanlog has several. Nothing is connected before it
    is needed, and threads may share a client.
    """

    def _use(self, server: Server) -> None:
        self._transport = Transport(server)

    def _cursor(self, rules: CursorRules) -> Cursor:
        return Cursor(self._transport, rules)

    def __enter__(self) -> Client:  # noqa: PYI034 (Python 3.9 has no Self)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connections that are not in use."""
        self._transport.close()

    def status(self) -> dict[str, Any]:
        """What `fanlog status --json` prints."""
        return self._transport.run(_status())


class AsyncClient(_Client[AsyncCursor]):
    """As `Client`, on asyncio. Tasks may share one."""

    def _use(self, server: Server) -> None:
        self._transport = AsyncTransport(server)

    def _cursor(self, rules: CursorRules) -> AsyncCursor:
        return AsyncCursor(self._transport, rules)

    async def __aenter__(self) -> AsyncClient:  # noqa: PYI034 (Python 3.9 has no Self)
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connections that are not in use."""
        self._transport.close()

    async def status(self) -> dict[str, Any]:
        """What `fanlog status --json` prints."""
        return await self._transport.run(_status())
