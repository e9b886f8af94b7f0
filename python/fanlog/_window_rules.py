"""The steps that gather many batches, and acknowledge them together.

One connection holds the cursor, and releases each batch so that its shard sends the next. If that
connection closes, all that is not acknowledged comes again.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

from ._cursor_rules import USUAL_WAIT, CursorRules, patiently
from ._errors import (
    BatchExpiredError,
    CursorInUseError,
    FanlogError,
    GapError,
    InvalidInputError,
    UnavailableError,
    UndecodableError,
)
from ._record import Record
from ._steps import Call, Pause, Steps, log, milliseconds

# fanlog allows 10,000.
MAX_BATCHES = 9000
# How long fanlog can take to notice that our last connection has closed.
HOLD_TRIES, HOLD_PAUSE = 20, 0.1


class Connection(Protocol):
    def is_connected(self) -> bool: ...

    def close(self) -> None: ...


@dataclass
class Gathered:
    records: list[Record] = field(default_factory=list)
    batches: list[str] = field(default_factory=list)
    size: int = 0
    due: float = float("inf")


class WindowRules:
    def __init__(
        self, cursor: CursorRules, connection: Connection, seconds: float, max_bytes: int
    ) -> None:
        if cursor.positions:
            raise InvalidInputError("windows cannot be used with start_after")
        if not (seconds > 0 and max_bytes > 0):
            raise InvalidInputError("a window's seconds and max_bytes must be above 0")
        # On a quiet stream, each record would otherwise be a batch.
        request = {"batch_window_ms": milliseconds(min(seconds / 10, 5.0)), **cursor.request}
        self._cursor = CursorRules(cursor.name, request, None)
        self._connection = connection
        self._seconds, self._max_bytes = seconds, max_bytes
        self._gathering = Gathered()
        self._handed_out: Gathered | None = None

    def next(self) -> Steps[Gathered]:
        if self._handed_out:
            log.warning("a window comes again, since it was not acknowledged; call its ack()")
            self._connection.close()
            self._handed_out = None
        self._handed_out = yield from patiently(self._gather)
        return self._handed_out

    def _gather(self) -> Steps[Gathered | None]:
        """Adds a batch, and gives the window if that is then whole."""
        try:
            if not self._connection.is_connected():
                self._gathering = Gathered()
                yield from self._hold()
            window = self._gathering
            left = window.due - time.monotonic()
            if left <= 0 or window.size >= self._max_bytes or len(window.batches) >= MAX_BATCHES:
                self._gathering = Gathered()
                return window
            if fetched := (yield from self._cursor.fetch(min(left, USUAL_WAIT))):
                batch = f"batches/{fetched.fields['batch_id']}"
                yield Call(f"{batch}/release", {})
                window.batches.append(batch)
                window.records += fetched.records
                window.size += sum(len(record.data) for record in fetched.records)
                # A replay or a redrive sends no more until this batch is acknowledged.
                seconds = 0 if fetched.fields["resent"] else self._seconds
                window.due = min(window.due, time.monotonic() + seconds)
        except BatchExpiredError:
            # Its shard has moved, and the batch comes again.
            pass
        except (GapError, UndecodableError):
            # Only one shard has stopped.
            raise
        except FanlogError:
            self._connection.close()
            raise
        return None

    def _hold(self) -> Steps[None]:
        for tries_left in reversed(range(HOLD_TRIES)):
            try:
                yield Call(f"{self._cursor.route}/hold", {})
                return
            except CursorInUseError:
                self._connection.close()
                if not tries_left:
                    raise
            yield Pause(HOLD_PAUSE)

    def ack(self, window: Gathered) -> Steps[None]:
        if window is not self._handed_out:
            raise BatchExpiredError("the window is settled already", "not_out")
        failure: object = None
        for batch in window.batches:
            if not self._connection.is_connected():
                failure = failure or "its connection has closed"
                break
            try:
                yield Call(f"{batch}/ack", {})
            except BatchExpiredError as error:
                failure = error
            except UnavailableError as error:
                failure = error
                self._connection.close()
        if failure:
            log.warning("some of a window's records may come again: %s", failure)
        self._handed_out = None


class WindowRecords:
    """What a window has, whichever client it is from."""

    def __init__(self, gathered: Gathered) -> None:
        self._gathered = gathered
        self.records = gathered.records
        """The records. Each shard's are in order."""

    def __len__(self) -> int:
        return len(self.records)

    def __iter__(self) -> Iterator[Record]:
        return iter(self.records)
