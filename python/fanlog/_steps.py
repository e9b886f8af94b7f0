"""The client's rules are generators of steps. They do no I/O, so that they serve both clients."""

from __future__ import annotations

import json
import logging
import math
from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeVar, Union

from ._errors import FanlogError

log = logging.getLogger("fanlog")


class Call(NamedTuple):
    """Its generator is sent the parsed reply, or None if that is empty, or is thrown the error."""

    route: str
    body: object = None
    method: str = "POST"
    parse: Callable[[bytes], Any] = json.loads


class Pause(NamedTuple):
    seconds: float


T = TypeVar("T")
Step = Union[Call, Pause]
Steps = Generator[Step, Any, T]


def advance(steps: Steps[T], outcome: object) -> Step:
    """Gives the step that follows the last one's outcome. StopIteration has the result."""
    return steps.throw(outcome) if isinstance(outcome, FanlogError) else steps.send(outcome)


def milliseconds(seconds: float) -> int:
    return math.ceil(seconds * 1000)
