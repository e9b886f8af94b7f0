"""The way in to one running fanlog."""

from __future__ import annotations

import os
import ssl
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from ._batch import lease_ms, milliseconds
from ._cursor import Cursor
from ._transport import Transport


class Client:
    """`address` is the data directory of `fanlog run`, or the URL of its `--listen`.

    A URL needs a `token`, which is `FANLOG_TOKEN` by default. `tls` says whom an `https` URL may
    be certified by. `stream` is needed if that fanlog has several. Nothing is connected before it
    is needed, and threads may share a client.
    """

    def __init__(
        self,
        address: str | os.PathLike[str],
        *,
        stream: str | None = None,
        token: str | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        token = token or os.environ.get("FANLOG_TOKEN")
        self._transport = Transport(os.fspath(address), stream, token, tls)

    def __enter__(self) -> Client:  # noqa: PYI034 (Python 3.9 has no Self)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connections that are not in use."""
        self._transport.close()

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
    ) -> Cursor:
        """The cursor of this name. A new one starts at the log's oldest record.

        A batch that is not settled within `lease` seconds comes again. One that is not full waits
        for more records until its first is `batch_window` seconds old. `filters` are Lambda's
        patterns, of which a record must match one.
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
        return Cursor(self._transport, name, request)

    def status(self) -> dict[str, Any]:
        """What `fanlog status --json` prints."""
        return dict(self._transport.call("GET", "status"))
