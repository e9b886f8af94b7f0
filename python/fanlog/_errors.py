"""The errors, by what a caller can do about them."""

from __future__ import annotations


class FanlogError(Exception):
    """Any failure. `kind` is the HTTP API's name for it."""

    def __init__(self, message: str, kind: str = "failed") -> None:
        super().__init__(message)
        self.kind = kind


class UnavailableError(FanlogError):
    """fanlog cannot be reached, or cannot answer just now. Try again."""


class BatchExpiredError(FanlogError):
    """The batch is no longer ours: its lease has ended, its cursor was moved, or fanlog has
    restarted. What was not acknowledged comes again."""


class UnauthorizedError(FanlogError):
    """The token is missing or wrong, or does not allow this."""


class CursorInUseError(FanlogError):
    """A processor or `fanlog consume` has the cursor, or other clients use other options."""


class GapError(FanlogError):
    """A shard has stopped at records that are gone, until `fanlog gaps accept`. The cursor's
    other shards can still be read."""


class UndecodableError(FanlogError):
    """A shard has stopped at a record that does not decode. The others can still be read."""


class NotFoundError(FanlogError):
    """There is no such cursor or record."""


class InvalidInputError(FanlogError):
    """An argument is wrong."""


_BY_KIND: dict[str, type[FanlogError]] = {
    "not_out": BatchExpiredError,
    "unauthorized": UnauthorizedError,
    "forbidden": UnauthorizedError,
    "in_use": CursorInUseError,
    "options_differ": CursorInUseError,
    "gap": GapError,
    "undecodable": UndecodableError,
    "not_found": NotFoundError,
    "invalid_input": InvalidInputError,
    "too_large": InvalidInputError,
    "too_slow": UnavailableError,
    "busy": UnavailableError,
    "closed": UnavailableError,
    "unavailable": UnavailableError,
}


def error_for(kind: str, message: str) -> FanlogError:
    return _BY_KIND.get(kind, FanlogError)(message, kind)
