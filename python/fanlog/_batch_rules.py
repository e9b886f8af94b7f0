"""A batch's records, which of them are done, and the steps that settle it."""

from __future__ import annotations

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, overload

from ._errors import BatchExpiredError, InvalidInputError, UnavailableError
from ._record import Record
from ._steps import Call, Steps, log, milliseconds

# A request's body is limited, and status shows only the start of a reason.
MAX_REASON = 2000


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

    def __init__(self, batch: BatchRules, indexes: range) -> None:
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


class Fetched(NamedTuple):
    fields: dict[str, Any]
    records: list[Record]
    lease: float
    on_done: Callable[[], None] | None = None
    """It is called when all the records are acknowledged, whether or not fanlog then hears that."""


class BatchRules(ABC):
    def __init__(self, fetched: Fetched) -> None:
        fields, self._records, self._lease, self._on_done = fetched
        self.shard_id: str = fields["shard_id"]
        self.attempt: int = fields["attempt"]
        """1 the first time, and more when the batch has come back."""
        self.resent: bool = fields["resent"]
        """Whether it comes from `fanlog replay` or a redrive, and so does not move the cursor."""
        self._position = fields["position"]
        self._route = f"batches/{fields['batch_id']}"
        self._is_settled = False
        self._extend_at = time.monotonic() + self._lease / 2
        self._running_loops: list[_Loop] = []
        self._last_loop: _Loop | None = None
        # The indexes of the records that were handed out one by one or through a slice.
        self._taken: set[int] = set()
        self._taken_from_start = 0
        # How many records `ack` has covered while the batch stayed ours.
        self._acked = 0

    @abstractmethod
    def _keep_lease(self) -> None:
        """Carries out `_extend_quietly`."""

    @property
    def records(self) -> Sequence[Record]:
        """The records, in order."""
        return _Records(self, range(len(self)))

    @property
    def position(self) -> str:
        """The place after the last record. Store it by `shard_id`, for `start_after`."""
        if self._position is None:
            raise InvalidInputError("a resent batch has a position only if `start_after` is given")
        return json.dumps(self._position)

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
                    self._keep_lease()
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

    def _leave(self, error: BaseException | None) -> Steps[None]:
        """At the end of a `with` block."""
        if self._is_settled:
            return
        done = max((self._progress() or _Loop()).passed, self._acked)
        try:
            # A generator that is closed in its loop has only been left early.
            is_left = error is None or (isinstance(error, GeneratorExit) and 0 < done < len(self))
            if not is_left:
                # Ctrl-C and a cancellation are no fault of the records'.
                yield from self._give_back(error if isinstance(error, Exception) else None)
            elif done > 0 or len(self) == 0:
                yield from self._ack(done, durable=False)
            else:
                why = "`with` was left before a loop had gone past the first record"
                log.warning("%r comes again: %s; if it is done, call ack()", self, why)
                yield from self._give_back(why)
        except (BatchExpiredError, UnavailableError) as failure:
            log.warning("%r may come again: %s", self, failure)

    def _ack(self, count: int | None, *, durable: bool) -> Steps[None]:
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
            yield Call(f"{self._route}/ack", {"count": count, "durable": durable, "keep": True})
            self._acked = count
            return
        if self._on_done and count in (None, len(self)):
            self._on_done()
        yield from self._settle("ack", {"count": count, "durable": durable})

    def _give_back(self, reason: str | BaseException | None) -> Steps[None]:
        yield from self._settle("return", {"error": None if reason is None else _reason(reason)})

    def _extend(self, lease: float | None) -> Steps[None]:
        self._lease = lease or self._lease
        self._extend_at = time.monotonic() + self._lease / 2
        yield Call(f"{self._route}/extend", {"lease_ms": lease_ms(self._lease)})

    def _extend_quietly(self) -> Steps[None]:
        # The acknowledgement will fail too, and say so.
        with suppress(BatchExpiredError, UnavailableError):
            yield from self._extend(None)

    def _dead_letter(self, record: Record, reason: str | BaseException) -> Steps[str]:
        body = {
            "sequence_number": record.sequence_number,
            "sub_sequence_number": record.sub_sequence_number,
            "error": _reason(reason),
        }
        return str((yield Call(f"{self._route}/dead-letter", body))["id"])

    def _settle(self, how: str, body: object) -> Steps[None]:
        # If this fails, the end of a `with` block must not acknowledge in its place.
        self._is_settled = True
        yield Call(f"{self._route}/{how}", body)
