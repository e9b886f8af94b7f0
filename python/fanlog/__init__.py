"""A client for a running `fanlog run`.

import fanlog

for batch in fanlog.Client("./orders").cursor("billing"):
    with batch:
        for record in batch:
            print(record.partition_key, record.data)
"""

from ._batch import Batch
from ._client import Client
from ._cursor import Cursor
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

__all__ = [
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
]
