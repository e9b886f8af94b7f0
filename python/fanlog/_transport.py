"""JSON over HTTP, on a data directory's socket or on TCP, with connections kept for reuse."""

from __future__ import annotations

import json
import logging
import os
import re
import socket
import ssl
import time
import weakref
from collections.abc import Callable
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import quote, urlsplit

from ._errors import FanlogError, InvalidInputError, UnauthorizedError, UnavailableError, error_for

# Longer than the longest wait for a batch, and than a hung disk takes to be noticed.
TIMEOUT = 90.0
WARN_EVERY = 600.0

log = logging.getLogger("fanlog")


class _SocketConnection(HTTPConnection):
    def __init__(self, data_dir: str) -> None:
        super().__init__("localhost")
        self._data_dir = data_dir

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(TIMEOUT)
        # A socket's address takes only 107 bytes, so a descriptor stands for the directory.
        directory = os.open(self._data_dir, os.O_RDONLY)
        try:
            self.sock.connect(f"/proc/self/fd/{directory}/fanlog.sock")
        finally:
            os.close(directory)


def _close_all(idle: list[tuple[int, HTTPConnection]]) -> None:
    while idle:
        idle.pop()[1].close()


class Transport:
    """Threads may share one, and so may processes that were forked."""

    def __init__(
        self, address: str, stream: str | None, token: str | None, tls: ssl.SSLContext | None
    ) -> None:
        self._url = urlsplit(address) if "://" in address else None
        if self._url and (self._url.scheme not in ("http", "https") or not self._url.hostname):
            raise InvalidInputError("give a data directory, or a URL such as http://host:7070")
        self._address = (
            self._url.netloc.rpartition("@")[2]
            if self._url
            else os.path.abspath(os.path.expanduser(address))
        )
        self._prefix = f"{self._url.path.rstrip('/') if self._url else ''}/v1/"
        if stream is not None:
            self._prefix += f"streams/{quote(stream, safe='')}/"
        self._tls = tls
        self._quiet_until = 0.0
        self._headers = {"Content-Type": "application/json"}
        if token and self._url:
            # http.client's own refusal would show the token.
            if not re.fullmatch(r"[!-~]+", token.strip()):
                raise InvalidInputError("a token has only ASCII characters, and no spaces")
            self._headers["Authorization"] = f"Bearer {token.strip()}"
        # Each with the id of the process that opened it.
        self._idle: list[tuple[int, HTTPConnection]] = []
        weakref.finalize(self, _close_all, self._idle)

    def close(self) -> None:
        _close_all(self._idle)

    def call(
        self,
        method: str,
        route: str,
        body: object = None,
        parse: Callable[[bytes], Any] = json.loads,
    ) -> Any:
        """Gives the parsed reply, or None if it is empty."""
        payload = None if body is None else json.dumps(body).encode()
        try:
            status, reply = self._exchange(method, self._prefix + route, payload)
        except ssl.SSLCertVerificationError as error:
            raise FanlogError(f"cannot trust {self._address}: {error}") from error
        except PermissionError as error:
            raise UnauthorizedError(f"may not use {self._address}: {error}") from error
        except (OSError, HTTPException) as error:
            message = f"cannot reach fanlog at {self._address}: {error}"
            raise UnavailableError(message, "unavailable") from error
        try:
            if status < 300:
                return None if status == 204 else parse(reply)
            problem = json.loads(reply)
            refusal = error_for(problem["kind"], problem["message"])
        except (ValueError, KeyError, TypeError):
            # Something in front of fanlog has answered, such as a load balancer.
            kind = "unavailable" if status in (429, 502, 503, 504) else "failed"
            refusal = error_for(kind, f"{self._address} answered {status}, and not as fanlog does")
        raise refusal

    def _exchange(self, method: str, path: str, payload: bytes | None) -> tuple[int, bytes]:
        while True:
            idle = self._take_idle()
            connection = idle or self._connect()
            try:
                connection.request(method, path, payload, self._headers)
                reply = connection.getresponse()
                result = reply.status, reply.read()
                self._note_missing(reply.getheader("Fanlog-Missing"))
            except BaseException as error:
                connection.close()
                # The server closes a connection that has been idle.
                if idle and isinstance(error, (ConnectionError, ssl.SSLEOFError)):
                    continue
                raise
            self._idle.append((os.getpid(), connection))
            return result

    def _note_missing(self, reason: str | None) -> None:
        if reason and time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + WARN_EVERY
            log.warning("only part of the stream comes from %s; %s", self._address, reason)

    def _take_idle(self) -> HTTPConnection | None:
        try:
            while (idle := self._idle.pop())[0] != os.getpid():
                idle[1].close()
        except IndexError:
            return None
        return idle[1]

    def _connect(self) -> HTTPConnection:
        if self._url is None:
            return _SocketConnection(self._address)
        if self._url.scheme == "https":
            return HTTPSConnection(self._address, timeout=TIMEOUT, context=self._tls)
        return HTTPConnection(self._address, timeout=TIMEOUT)
