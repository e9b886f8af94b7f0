"""A batch of records, which is acknowledged or given back."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import TracebackType
from typing import Any, overload

from ._errors import BatchExpiredError, InvalidInputError, UnavailableError
from ._record import Record
from ._transport import Transport, log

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


@dataclass(eq=False)
class _Loop:
    """How far one loop over a batch has come."""

    handed_out: int = 0
    passed: int = 0
    """The records after which the loop has asked for another."""


class _Records(Sequence[Record]):
    """A batch's records, or a slice of them. A loop over all counts as a loop over the batch."""

    def __init__(self, batch: Batch, indexes: range) -> None:
        self._batch = batch
        self._indexes = indexes

    def _peek(self) -> tuple[Record, ...]:
        return tuple(self._batch._records[index] for index in self._indexes)

    def __repr__(self) -> str:
        return repr(self._peek())

    def __len__(self) -> int:
        return len(self._indexes)

    def __contains__(self, record: object) -> bool:
        return record in self._peek()

    def __iter__(self) -> Iterator[Record]:
        if self._indexes == range(len(self._batch)):
            return iter(self._batch)
        return map(self._batch._take, self._indexes)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets a tuple."""
        return tuple, (tuple(self),)

    @overload
    def __getitem__(self, index: int) -> Record: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Record]: ...
    def __getitem__(self, index: int | slice) -> Record | Sequence[Record]:
        if isinstance(index, slice):
            return _Records(self._batch, self._indexes[index])
        return self._batch._take(self._indexes[index])


class Batch:
    """Consecutive records of one shard, which sends no more until these are settled.

    Leaving a `with` block acknowledges the records that a loop over the batch, or over its
    `records`, has gone past. The rest come again, and an exception gives the batch back. A loop
    also extends the lease for as long as it moves on.
    """

    def __init__(
        self, transport: Transport, reply: dict[str, Any], records: list[Record], lease: float
    ) -> None:
        self.shard_id: str = reply["shard_id"]
        self.attempt: int = reply["attempt"]
        """1 the first time, and more when the batch has come back."""
        self._records = records
        self._transport = transport
        self._route = f"batches/{reply['batch_id']}"
        self._is_settled = False
        self._lease, self._extend_at = lease, time.monotonic() + lease / 2
        self._running_loops: list[_Loop] = []
        self._last_loop: _Loop | None = None
        # The indexes of the records that were handed out one by one or through a slice.
        self._taken: set[int] = set()
        self._taken_from_start = 0
        # How many records `ack` has covered while the batch stayed ours.
        self._acked = 0

    @property
    def records(self) -> Sequence[Record]:
        """The records, in order."""
        return _Records(self, range(len(self)))

    def __repr__(self) -> str:
        return f"<Batch of {len(self)} records of {self.shard_id}, attempt {self.attempt}>"

    def __len__(self) -> int:
        return len(self._records)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Record]:
        self._last_loop = _Loop()
        return self._run(self._last_loop)

    def _run(self, loop: _Loop) -> Iterator[Record]:
        self._running_loops.append(loop)
        now = time.monotonic
        try:
            for record in self._records:
                if now() > self._extend_at and not self._is_settled:
                    # The acknowledgement will fail too, and say so.
                    with suppress(BatchExpiredError, UnavailableError):
                        self.extend()
                loop.handed_out += 1
                yield record
                loop.passed += 1
        finally:
            self._running_loops.remove(loop)
            self._last_loop = loop

    def _take(self, index: int) -> Record:
        self._taken.add(index)
        while self._taken_from_start in self._taken:
            self._taken_from_start += 1
        return self._records[index]

    def _progress(self) -> _Loop | None:
        """The loop that counts. One that runs inside another must not speak for the outer one."""
        slowest = min(self._running_loops, key=lambda loop: loop.passed, default=None)
        return slowest or self._last_loop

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
        done = max((self._progress() or _Loop()).passed, self._acked)
        try:
            # A generator that is closed in its loop has only been left early.
            is_left = error is None or (kind is GeneratorExit and 0 < done < len(self))
            if not is_left:
                # Ctrl-C is no fault of the records'.
                self.give_back(error if isinstance(error, Exception) else None)
            elif done > 0 or len(self) == 0:
                self.ack(done)
            else:
                why = "`with` was left before a loop had gone past the first record"
                log.warning("%r comes again: %s; if it is done, call ack()", self, why)
                self.give_back(why)
        except (BatchExpiredError, UnavailableError) as failure:
            log.warning("%r may come again: %s", self, failure)

    def ack(self, count: int | None = None, *, durable: bool = False) -> None:
        """Acknowledges the first `count` records; the rest come again.

        With no count, it covers the records that have been handed out, by a loop or else by index,
        or all if none was. While more can follow, the batch stays yours, so you can call this after
        each record.

        The acknowledgement is on disk within about 100 ms, or with `durable` when this returns.
        """
        loop, may_go_on = self._progress(), False
        if count is None and loop is not None:
            count, may_go_on = loop.handed_out, bool(self._running_loops)
        elif count is None and self._taken:
            count, may_go_on = self._taken_from_start, True
            if count == 0:
                raise InvalidInputError(
                    "records were taken by index, but not the first; give ack() a count"
                )
        if may_go_on and count is not None and count < len(self):
            body = {"count": count, "durable": durable, "keep": True}
            self._transport.call("POST", f"{self._route}/ack", body)
            self._acked = count
        else:
            self._settle("ack", {"count": count, "durable": durable})

    def give_back(self, reason: str | BaseException | None = None) -> None:
        """Has the batch come again. `fanlog status` shows the reason."""
        self._settle("return", {"error": None if reason is None else _reason(reason)})

    def extend(self, lease: float | None = None) -> None:
        """Starts the lease again from now, with this many seconds or as many as before."""
        self._lease = lease or self._lease
        self._extend_at = time.monotonic() + self._lease / 2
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
