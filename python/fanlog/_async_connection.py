"""One connection of HTTP/1.1 on asyncio, for which the standard library has no client."""

from __future__ import annotations

import asyncio
import io
import socket
from contextlib import suppress
from email.message import Message
from http.client import HTTPException, RemoteDisconnected, parse_headers

from ._server import TIMEOUT, Reply, Server
from ._steps import Call


class AsyncConnection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._loop = asyncio.get_running_loop()
        # The status and the headers of the reply that is being read.
        self._head: tuple[int, Message] | None = None

    @classmethod
    async def open(cls, server: Server) -> AsyncConnection:
        if server.url is None:
            with server.socket_path() as path:
                return cls(*await asyncio.open_unix_connection(path))
        tls = (server.tls or True) if server.url.scheme == "https" else None
        port = server.url.port or (443 if tls else 80)
        return cls(*await asyncio.open_connection(server.url.hostname, port, ssl=tls))

    def is_of_this_loop(self) -> bool:
        return self._loop is asyncio.get_running_loop()

    def close(self) -> None:
        # Its loop can have ended.
        with suppress(RuntimeError):
            self._writer.transport.abort()

    async def exchange(self, server: Server, call: Call) -> Reply:
        path, payload = server.request(call)
        headers = {
            "Host": server.address if server.url else "localhost",
            "Content-Length": len(payload or b""),
            **server.headers,
        }
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self._head = None
        self._writer.write(
            f"{call.method} {path} HTTP/1.1\r\n{lines}\r\n".encode() + (payload or b"")
        )
        late = TimeoutError("timed out")
        timer = self._loop.call_later(TIMEOUT, self._reader.set_exception, late)
        try:
            status, fields = await self._read_head()
            return Reply(status, fields, b"" if status == 204 else await self._read_body(fields))
        except asyncio.IncompleteReadError as error:
            raise RemoteDisconnected("the connection was closed") from error
        except (ValueError, IndexError, asyncio.LimitOverrunError) as error:
            raise HTTPException("the reply is not HTTP") from error
        finally:
            timer.cancel()

    async def abandon(self) -> str | None:
        """Ends an exchange that was cancelled. Gives the id of any batch that was on its way."""
        with suppress(OSError, EOFError, ValueError):
            # fanlog takes this for the client's end, so it either has replied or never will.
            self._writer.get_extra_info("socket").shutdown(socket.SHUT_WR)
            await self._read_head()
        return self._head[1]["Fanlog-Batch"] if self._head else None

    async def _read_head(self) -> tuple[int, Message]:
        if self._head is None:
            head = io.BytesIO(await self._reader.readuntil(b"\r\n\r\n"))
            self._head = int(head.readline().split()[1]), parse_headers(head)
        return self._head

    async def _read_body(self, headers: Message) -> bytes:
        if (length := headers["Content-Length"]) is not None:
            return await self._reader.readexactly(int(length))
        if headers["Transfer-Encoding"] is None:
            return await self._reader.read()
        chunks = []
        while size := int((await self._reader.readuntil(b"\r\n")).partition(b";")[0], 16):
            chunks.append((await self._reader.readexactly(size + 2))[:-2])
        while await self._reader.readuntil(b"\r\n") != b"\r\n":
            pass
        return b"".join(chunks)
