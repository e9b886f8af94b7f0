"""The steps that fetch a cursor's batches."""

from __future__ import annotations

import random
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import quote

from ._batch_rules import Fetched
from ._errors import UnavailableError
from ._positions import Positions
from ._record import unpack
from ._steps import Call, Pause, Steps, T, log, milliseconds

# The longest that the server lets a fetch wait.
MAX_WAIT = 60.0
USUAL_WAIT = 20.0


def patiently(attempt: Callable[[], Steps[T | None]]) -> Steps[T]:
    """Tries until there is a result, and waits while fanlog cannot be reached."""
    failures = 0
    while True:
        try:
            result = yield from attempt()
        except UnavailableError as error:
            failures += 1
            log.warning("%s; trying again", error)
            yield Pause(min(0.05 * 2.0 ** min(failures, 10), 5.0) * random.uniform(0.5, 1.0))
            continue
        failures = 0
        if result is not None:
            return result


class CursorRules:
    def __init__(self, name: str, request: dict[str, Any], positions: Positions | None) -> None:
        self.name = name
        self.route = f"cursors/{quote(name, safe='')}"
        self.request = request
        self.positions = positions

    def next(self) -> Steps[Fetched]:
        return patiently(partial(self.fetch, USUAL_WAIT))

    def fetch(self, timeout: float) -> Steps[Fetched | None]:
        end, positions = time.monotonic() + timeout, self.positions
        while True:
            if positions:
                yield from positions.place(self.route)
            wait = milliseconds(min(max(end - time.monotonic(), 0.0), MAX_WAIT))
            reply = yield Call(
                f"{self.route}/fetch", {**self.request, "wait_ms": wait}, parse=unpack
            )
            if reply is None:
                if time.monotonic() >= end:
                    return None
                continue
            fields, records = reply
            if positions and fields["resent"]:
                fields["position"] = positions.of(fields["shard_id"])
            elif positions and not positions.admits(fields, records):
                continue
            for skipped in fields["skipped"]:
                log.warning("skipping a record that does not decode: %s", skipped)
            on_done = partial(positions.note_done, fields["position"]) if positions else None
            return Fetched(fields, records, self.request["lease_ms"] / 1000, on_done)
