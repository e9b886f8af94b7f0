"""Keeping a cursor at the positions that its reader has stored with its effects.

fanlog can send records again that were acknowledged, as after its own restart. Such a batch is never
handed out. The cursor is moved to the positions once more, and fanlog finds the place.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from typing import Any

from ._errors import InvalidInputError
from ._record import Record
from ._steps import Call, Steps


def _nowhere(shard_id: str) -> dict[str, Any]:
    """The position of a shard in which nothing is done yet."""
    return {"shard_id": shard_id}


def _first_of(fields: dict[str, Any], records: list[Record]) -> tuple[int, int]:
    """The numbers of a batch's first record. All its records may have been skipped."""
    if records:
        return int(records[0].sequence_number), records[0].sub_sequence_number
    skipped = fields["skipped"][0]
    return int(skipped["sequence_number"]), skipped["sub_sequence_number"]


def _covers(position: dict[str, Any], record: tuple[int, int]) -> bool:
    """Whether the record's number is no higher than that of the last one before the position."""
    number, sub = position.get("sequence_number"), position.get("sub_sequence_number")
    return record <= (int(number or -1), math.inf if sub is None else sub)


class Positions:
    def __init__(self, stored: Iterable[str]) -> None:
        try:
            positions = [json.loads(position) for position in stored]
            self._by_shard = {position["shard_id"]: position for position in positions}
        except (ValueError, KeyError, TypeError) as error:
            message = "start_after takes a list of what `batch.position` has given"
            raise InvalidInputError(message) from error
        if len(self._by_shard) < len(positions):
            raise InvalidInputError("start_after has two positions of one shard; give the last")
        self._is_placed = False
        # By shard, a record with a low number that may be new: Kinesis can put numbers out of order.
        self._doubted: dict[str, tuple[int, int]] = {}

    def place(self, route: str) -> Steps[None]:
        """Moves the cursor, unless it is where it should be."""
        if not self._is_placed:
            known = [it for shard, it in self._by_shard.items() if it != _nowhere(shard)]
            plan = yield Call(f"{route}/positions", {"positions": known, "start_after": True})
            # Where the cursor had to move, the record was a repeat.
            for moved in plan["shards"]:
                if moved["skipped"]:
                    self._doubted.pop(moved["shard_id"], None)
            self._is_placed = True

    def of(self, shard_id: str) -> dict[str, Any]:
        """What a resent batch has as its position, so that storing it changes nothing."""
        return self._by_shard.get(shard_id) or _nowhere(shard_id)

    def admits(self, fields: dict[str, Any], records: list[Record]) -> bool:
        """Says no if the records may be done already. The cursor must then be placed again."""
        shard_id, first = fields["shard_id"], _first_of(fields, records)
        if self._doubted.pop(shard_id, None) == first or not _covers(self.of(shard_id), first):
            return True
        self._doubted[shard_id] = first
        self._is_placed = False
        return False

    def note_done(self, position: dict[str, Any]) -> None:
        self._by_shard[position["shard_id"]] = position
