"""Carrying steps out by blocking, with connections kept for reuse."""

from __future__ import annotations

import os
import socket
import ssl
import time
import weakref
from http.client import HTTPConnection, HTTPSConnection
from typing import Any

from ._errors import FanlogError
from ._server import TIMEOUT, Reply, Server
from ._steps import Call, Pause, Steps, T, advance


class _SocketConnection(HTTPConnection):
    def __init__(self, server: Server) -> None:
        super().__init__("localhost")
        self._server = server

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(TIMEOUT)
        with self._server.socket_path() as path:
            self.sock.connect(path)


def _close_all(idle: list[tuple[int, HTTPConnection]]) -> None:
    while idle:
        idle.pop()[1].close()


class Transport:
    """Threads may share one, and so may processes that were forked."""

    def __init__(self, server: Server, *, holds: bool = False) -> None:
        self._server = server
        # A connection that holds a cursor must not be replaced in silence.
        self._holds = holds
        # Each with the id of the process that opened it.
        self._idle: list[tuple[int, HTTPConnection]] = []
        self._holders: weakref.WeakSet[Transport] = weakref.WeakSet()
        weakref.finalize(self, _close_all, self._idle)

    def holder(self) -> Transport:
        """One with a connection of its own, which is closed along with this one's."""
        holder = Transport(self._server, holds=True)
        self._holders.add(holder)
        return holder

    def is_connected(self) -> bool:
        return bool(self._idle)

    def close(self) -> None:
        _close_all(self._idle)
        for holder in list(self._holders):
            holder.close()

    def run(self, steps: Steps[T]) -> T:
        outcome: Any = None
        while True:
            try:
                step = advance(steps, outcome)
            except StopIteration as end:
                result: T = end.value
                return result
            if isinstance(step, Pause):
                time.sleep(step.seconds)
                outcome = None
                continue
            try:
                with self._server.reaching():
                    reply = self._exchange(step)
                outcome = self._server.interpret(step, reply)
            except FanlogError as error:
                outcome = error

    def _exchange(self, call: Call) -> Reply:
        path, payload = self._server.request(call)
        while True:
            idle = self._take_idle()
            connection = idle or self._connect()
            try:
                connection.request(call.method, path, payload, self._server.headers)
                response = connection.getresponse()
                reply = Reply(response.status, response.headers, response.read())
            except BaseException as error:
                connection.close()
                # The server closes a connection that has been idle.
                is_stale = idle and isinstance(error, (ConnectionError, ssl.SSLEOFError))
                if is_stale and not self._holds:
                    continue
                raise
            if not response.will_close:
                self._idle.append((os.getpid(), connection))
            return reply

    def _take_idle(self) -> HTTPConnection | None:
        try:
            while (idle := self._idle.pop())[0] != os.getpid():
                idle[1].close()
        except IndexError:
            return None
        return idle[1]

    def _connect(self) -> HTTPConnection:
        server = self._server
        if server.url is None:
            return _SocketConnection(server)
        if server.url.scheme == "https":
            return HTTPSConnection(server.address, timeout=TIMEOUT, context=server.tls)
        return HTTPConnection(server.address, timeout=TIMEOUT)
