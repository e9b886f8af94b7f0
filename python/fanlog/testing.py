"""A simulated stream with a fanlog that reads it, for tests. Nothing here reaches AWS."""

from __future__ import annotations

import base64
import json
import os
import shutil
import signal
import subprocess
import sysconfig
import time
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from typing import IO

from ._client import Client
from ._errors import FanlogError

STREAM = "test"
PATIENCE = 60.0


def _binary() -> str:
    places = [sysconfig.get_path("scripts"), *os.get_exec_path()]
    if found := shutil.which("fanlog", path=os.pathsep.join(places)):
        return found
    raise FanlogError("the fanlog binary is not installed; put it on the PATH")


class _Fanlog:
    """A `fanlog` process that does not outlive this one, even if this one is killed."""

    def __init__(self, args: list[str], env: dict[str, str], log: IO[bytes] | None = None) -> None:
        self.process = subprocess.Popen(
            [_binary(), *args], env=env, stdout=subprocess.PIPE, stderr=log, text=True
        )
        watch = ["sh", "-c", 'read -r _; kill "$0"', str(self.process.pid)]
        self._watcher = subprocess.Popen(watch, stdin=subprocess.PIPE)

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        with self._watcher:
            self._watcher.kill()
        self.process.send_signal(how)
        try:
            self.process.communicate(timeout=PATIENCE)
        finally:
            self.process.kill()


class Sandbox:
    """Runs `fanlog sim` and `fanlog run` in an empty `directory`, for the length of a `with`.

    `config` is the text of a configuration file, for processors. The stream is named `test`.
    """

    def __init__(self, directory: Path, *, shards: int = 1, config: str = "") -> None:
        self.data_dir = directory.absolute() / "data"
        self.config_file = directory.absolute() / "fanlog.toml"
        self.log_file = directory.absolute() / "fanlog.log"
        self.client = Client(self.data_dir)
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("AWS_", "FANLOG_"))}
        """The environment that leads a program, or boto3, to the simulator."""
        self.config_file.write_text(config, encoding="utf-8")
        self._shards = shards
        self._simulator: _Fanlog | None = None
        self._daemon: _Fanlog | None = None

    def __enter__(self) -> Sandbox:  # noqa: PYI034 (Python 3.9 has no Self)
        try:
            self._start_simulator()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()
        # A clean stop would wait for the batches that a test has left out.
        for running in filter(None, (self._daemon, self._simulator)):
            running.stop(signal.SIGKILL)
        self._daemon = self._simulator = None

    def start(self) -> None:
        """Starts `fanlog run` after `stop`, and waits until its processors run."""
        where = ["--data-dir", str(self.data_dir), "--config", str(self.config_file)]
        with self.log_file.open("ab") as log:
            begin = log.tell()
            self._daemon = _Fanlog(["run", "--stream", STREAM, *where], self.env, log)
        self._wait("start", lambda: b"running" in self.log_file.read_bytes()[begin:])

    def stop(self) -> None:
        """Stops `fanlog run`. The stream stays."""
        daemon, self._daemon = self._daemon, None
        if daemon:
            daemon.stop()

    def put(self, data: bytes | str, key: str = "key") -> str:
        """Puts a record, and gives its sequence number once fanlog's log has it."""
        encoded = base64.b64encode(data.encode() if isinstance(data, str) else data).decode()
        body = json.dumps({"StreamName": STREAM, "PartitionKey": key, "Data": encoded})
        headers = {
            "Content-Type": "application/x-amz-json-1.1",
            "X-Amz-Target": "Kinesis_20131202.PutRecord",
            # The simulator wants a signature, and does not check it.
            "Authorization": "AWS4-HMAC-SHA256 Credential=simulator/20260101/us-east-1/kinesis/"
            "aws4_request, SignedHeaders=host, Signature=0",
        }
        address = self.env["AWS_ENDPOINT_URL"].removeprefix("http://")
        with closing(HTTPConnection(address, timeout=PATIENCE)) as connection:
            connection.request("POST", "/", body, headers)
            stored = json.load(connection.getresponse())
        if "SequenceNumber" not in stored:
            raise FanlogError(f"the simulator refused the record: {stored}")

        def has_it() -> bool:
            shards = (
                s for s in self.client.status()["shards"] if s["shard_id"] == stored["ShardId"]
            )
            last = max((int(s["last_sequence_number"] or 0) for s in shards), default=0)
            return last >= int(stored["SequenceNumber"])

        if self._daemon:
            self._wait("get the record", has_it)
        return str(stored["SequenceNumber"])

    def _start_simulator(self) -> None:
        quick = ["--takeover-window", "0s", "--consumer-activation", "0s"]
        command = ["sim", "--port", "0", "--stream", f"{STREAM}:{self._shards}", *quick]
        self._simulator = _Fanlog(command, self.env)
        for line in self._simulator.process.stdout or ():
            name, _, value = line.removeprefix("export ").strip().partition("=")
            self.env[name] = value
            if name == "AWS_EC2_METADATA_DISABLED":
                return
        raise FanlogError("fanlog sim did not start")

    def _wait(self, what: str, is_done: Callable[[], bool]) -> None:
        end = time.monotonic() + PATIENCE
        while self._daemon and self._daemon.process.poll() is None and time.monotonic() < end:
            if is_done():
                return
            time.sleep(0.002)
        raise FanlogError(f"fanlog did not {what}:\n{self.log_file.read_text(encoding='utf-8')}")
