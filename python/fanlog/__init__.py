"""A client for a running `fanlog run`.

import fanlog

for batch in fanlog.Client("./orders").cursor("billing"):
    with batch:
        for record in batch:
            print(record.partition_key, record.data)
"""

from ._batch import AsyncBatch, Batch
from ._client import AsyncClient, Client
from ._cursor import AsyncCursor, Cursor
from ._errors import (
    BatchExpiredError,
    CursorInUseError,
    FanlogError,
    GapError,
    InvalidInputError,
    NotFoundError,
    UnauthorizedError,
    UnavailableError,
    UndecodableError,
)
from ._record import Record
from ._window import AsyncWindow, AsyncWindows, Window, Windows

__all__ = [
    "AsyncBatch",
    "AsyncClient",
    "AsyncCursor",
    "AsyncWindow",
    "AsyncWindows",
    "Batch",
    "BatchExpiredError",
    "Client",
    "Cursor",
    "CursorInUseError",
    "FanlogError",
    "GapError",
    "InvalidInputError",
    "NotFoundError",
    "Record",
    "UnauthorizedError",
    "UnavailableError",
    "UndecodableError",
    "Window",
    "Windows",
]
