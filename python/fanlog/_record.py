"""Records, and unpacking them from a fetch's reply. Only what the program uses is parsed."""

from __future__ import annotations

import io
import json
from collections.abc import Callable
from dataclasses import dataclass, fields
from datetime import datetime, timedelta, timezone
from functools import cached_property
from typing import TYPE_CHECKING, Any

EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


class _Details:
    """All of a batch's records but their data."""

    def __init__(self, shard_id: str, line: bytes) -> None:
        self.shard_id = shard_id
        self._line = line

    @cached_property
    def rows(self) -> list[list[Any]]:
        return list(json.loads(self._line))


_FIELDS: dict[str, Callable[[_Details, int], Any]] = {
    "shard_id": lambda details, _: details.shard_id,
    "sequence_number": lambda details, index: details.rows[index][0],
    "sub_sequence_number": lambda details, index: details.rows[index][1],
    "partition_key": lambda details, index: details.rows[index][2],
    "arrival_time": lambda details, index: EPOCH + timedelta(milliseconds=details.rows[index][3]),
}


class _Field:
    """A field that a record of a batch looks up when it is first used, and then has itself."""

    def __init__(self, name: str) -> None:
        self._name, self._find = name, _FIELDS[name]

    def __get__(self, record: Record | None, _: object = None) -> Any:
        if record is None:
            return self
        own = record.__dict__
        value = own[self._name] = self._find(own["_details"], own["_index"])
        return value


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

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets this record's fields, and nothing of its neighbours'."""
        return Record, tuple(getattr(self, field.name) for field in fields(self))


if not TYPE_CHECKING:
    for _name in _FIELDS:
        setattr(Record, _name, _Field(_name))


def unpack(reply: bytes) -> tuple[dict[str, Any], list[Record]]:
    """The batch's own fields, and its records."""
    body = io.BytesIO(reply)
    batch, lengths = json.loads(body.readline()), json.loads(body.readline())
    details, records = _Details(batch["shard_id"], body.readline()), []
    # A frozen dataclass's own constructor would take longer than all the rest.
    new = object.__new__
    for index, data in enumerate(map(body.read, lengths)):
        record = new(Record)
        own = record.__dict__
        own["data"], own["_details"], own["_index"] = data, details, index
        records.append(record)
    return batch, records
