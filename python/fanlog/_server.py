"""Where a fanlog is, and what its replies and its silences mean."""

from __future__ import annotations

import json
import os
import re
import ssl
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from email.message import Message
from http.client import HTTPException
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from ._errors import FanlogError, InvalidInputError, UnauthorizedError, UnavailableError, error_for
from ._steps import Call, log

# Longer than the longest wait for a batch, and than a hung disk takes to be noticed.
TIMEOUT = 90.0
WARN_EVERY = 600.0
# A socket's address holds little more than this.
MAX_SOCKET_PATH = 100


class Reply(NamedTuple):
    status: int
    headers: Message
    body: bytes


class Server:
    def __init__(
        self,
        address: str | os.PathLike[str],
        stream: str | None,
        token: str | None,
        tls: ssl.SSLContext | None,
    ) -> None:
        address = os.fspath(address)
        self.url = urlsplit(address) if "://" in address else None
        if self.url and (self.url.scheme not in ("http", "https") or not self.url.hostname):
            raise InvalidInputError("give a data directory, or a URL such as http://host:7070")
        self.address = (
            self.url.netloc.rpartition("@")[2]
            if self.url
            else os.path.abspath(os.path.expanduser(address))
        )
        self.tls = tls
        self._prefix = f"{self.url.path.rstrip('/') if self.url else ''}/v1/"
        if stream is not None:
            self._prefix += f"streams/{quote(stream, safe='')}/"
        self._quiet_until = 0.0
        self.headers = {"Content-Type": "application/json"}
        token = token or os.environ.get("FANLOG_TOKEN")
        if token and self.url:
            # http.client's own refusal would show the token.
            if not re.fullmatch(r"[!-~]+", token.strip()):
                raise InvalidInputError("a token has only ASCII characters, and no spaces")
            self.headers["Authorization"] = f"Bearer {token.strip()}"

    @contextmanager
    def socket_path(self) -> Iterator[str]:
        """A path to the data directory's socket, which lasts as long as the block."""
        path = os.path.join(self.address, "fanlog.sock")
        if len(os.fsencode(path)) <= MAX_SOCKET_PATH:
            yield path
            return
        with tempfile.TemporaryDirectory(dir="/tmp") as short:
            os.symlink(path, f"{short}/link")
            yield f"{short}/link"

    def request(self, call: Call) -> tuple[str, bytes | None]:
        """Its path and its body."""
        payload = None if call.body is None else json.dumps(call.body).encode()
        return self._prefix + call.route, payload

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """Turns a failure of the connection into one of our errors."""
        try:
            yield
        except ssl.SSLCertVerificationError as error:
            raise FanlogError(f"cannot trust {self.address}: {error}") from error
        except PermissionError as error:
            raise UnauthorizedError(f"may not use {self.address}: {error}") from error
        except (OSError, HTTPException) as error:
            message = f"cannot reach fanlog at {self.address}: {error}"
            raise UnavailableError(message, "unavailable") from error

    def interpret(self, call: Call, reply: Reply) -> Any:
        """Gives the parsed reply, or None if it is empty."""
        missing = reply.headers["Fanlog-Missing"]
        if missing and time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + WARN_EVERY
            log.warning("only part of the stream comes from %s; %s", self.address, missing)
        try:
            if reply.status < 300:
                return None if reply.status == 204 else call.parse(reply.body)
            problem = json.loads(reply.body)
            refusal = error_for(problem["kind"], problem["message"])
        except (ValueError, KeyError, TypeError):
            # Something in front of fanlog has answered, such as a load balancer.
            kind = "unavailable" if reply.status in (408, 429, 502, 503, 504) else "failed"
            message = f"{self.address} answered {reply.status}, and not as fanlog does"
            refusal = error_for(kind, message)
        raise refusal
