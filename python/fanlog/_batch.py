"""Records, and the batch that is acknowledged or given back."""

from __future__ import annotations

import base64
import json
import logging
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from types import TracebackType
from typing import Any

from ._errors import BatchExpiredError, InvalidInputError, UnavailableError
from ._transport import Transport

log = logging.getLogger("fanlog")

# A request's body is limited, and status shows only the start of a reason.
MAX_REASON = 2000


def milliseconds(seconds: float) -> int:
    return math.ceil(seconds * 1000)


def lease_ms(seconds: float) -> int:
    if not 0 < seconds <= 3600:
        raise InvalidInputError(f"a lease is in seconds, up to 3600, and cannot be {seconds}")
    return milliseconds(seconds)


def _reason(cause: str | BaseException) -> str:
    text = cause if isinstance(cause, str) else f"{type(cause).__name__}: {cause}"
    return text[:MAX_REASON].encode(errors="replace").decode()


@dataclass(frozen=True)
class Record:
    """One record. Those of a KPL aggregate share a sequence number, and differ in the next."""

    shard_id: str
    sequence_number: str
    sub_sequence_number: int
    partition_key: str | None
    arrival_time: datetime
    data: bytes

    def json(self) -> Any:
        """The data, parsed as JSON."""
        return json.loads(self.data)


def _record(fields: dict[str, Any]) -> Record:
    return Record(
        fields["shard_id"],
        fields["sequence_number"],
        fields["sub_sequence_number"],
        fields["partition_key"],
        datetime.fromisoformat(fields["arrival_time"].replace("Z", "+00:00")),
        base64.b64decode(fields["data_base64"]),
    )


class Batch:
    """Consecutive records of one shard, which sends no more until these are settled.

    Leaving a `with` block acknowledges the batch, and an exception gives it back. If the block is
    left in the middle of `for record in batch`, that record and the rest come again. That loop
    also extends the lease for as long as it moves on.
    """

    def __init__(self, transport: Transport, reply: dict[str, Any], lease: float) -> None:
        self.shard_id: str = reply["shard_id"]
        self.attempt: int = reply["attempt"]
        """1 the first time, and more when the batch has come back."""
        self.records = tuple(map(_record, reply["records"]))
        self._transport = transport
        self._route = f"batches/{reply['batch_id']}"
        self._is_settled = False
        self._lease, self._leased_at = lease, time.monotonic()
        # How many records the latest loop has finished, if there has been one.
        self._finished: int | None = None

    def __repr__(self) -> str:
        return f"<Batch of {len(self)} records of {self.shard_id}, attempt {self.attempt}>"

    def __len__(self) -> int:
        return len(self.records)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Record]:
        self._finished = 0
        return self._loop()

    def _loop(self) -> Iterator[Record]:
        for count, record in enumerate(self.records, 1):
            if not self._is_settled and time.monotonic() - self._leased_at > self._lease / 2:
                # The acknowledgement will fail too, and say so.
                with suppress(BatchExpiredError, UnavailableError):
                    self.extend()
            yield record
            self._finished = count

    def __enter__(self) -> Batch:  # noqa: PYI034 (Python 3.9 has no Self)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._is_settled:
            return
        try:
            # A generator that is closed in its loop has only been left early.
            is_left = error is None or (
                kind is GeneratorExit and 0 < (self._finished or 0) < len(self)
            )
            if not is_left:
                # Ctrl-C is no fault of the records'.
                self.give_back(error if isinstance(error, Exception) else None)
            elif self._finished in (None, len(self)):
                self.ack()
            elif self._finished:
                self.ack(self._finished)
            else:
                log.warning("%r comes again: its loop was left at the first record", self)
                self.give_back("the loop was left at the first record")
        except (BatchExpiredError, UnavailableError) as failure:
            log.warning("%r may come again: %s", self, failure)

    def ack(self, count: int | None = None, *, durable: bool = False) -> None:
        """Acknowledges all records, or the first `count`; the rest come again.

        That is on disk within about 100 ms, or with `durable` when this returns.
        """
        self._settle("ack", {"count": count, "durable": durable})

    def give_back(self, reason: str | BaseException | None = None) -> None:
        """Has the batch come again. `fanlog status` shows the reason."""
        self._settle("return", {"error": None if reason is None else _reason(reason)})

    def extend(self, lease: float | None = None) -> None:
        """Starts the lease again from now, with this many seconds or as many as before."""
        self._lease, self._leased_at = lease or self._lease, time.monotonic()
        self._transport.call("POST", f"{self._route}/extend", {"lease_ms": lease_ms(self._lease)})

    def dead_letter(self, record: Record, reason: str | BaseException) -> str:
        """Keeps one of the records as a dead letter, and gives its id. Go on with the batch."""
        body = {
            "sequence_number": record.sequence_number,
            "sub_sequence_number": record.sub_sequence_number,
            "error": _reason(reason),
        }
        return str(self._transport.call("POST", f"{self._route}/dead-letter", body)["id"])

    def _settle(self, how: str, body: object) -> None:
        # If this fails, the end of a `with` block must not acknowledge in its place.
        self._is_settled = True
        self._transport.call("POST", f"{self._route}/{how}", body)
