"""A kcl-rs worker that checks and times its records, stores nothing and never checkpoints.

The argument is DynamoDB's URL, and the environment leads to Kinesis. Each line of input is a load,
which a new worker reads.
"""

import json
import os
import queue
import struct
import sys
import threading
import time

from kcl_rs import (
    InitializeInput,
    LeaseLostInput,
    ProcessRecordsInput,
    Scheduler,
    ShardEndedInput,
    ShutdownRequestedInput,
)

KEYS = 1000
HEAD = struct.Struct("<QQ")
TAIL = struct.Struct("<Q")


def usage() -> tuple[int, int]:
    """The monotonic clock that the sender reads, and the process's CPU time."""
    return time.monotonic_ns(), time.process_time_ns()


def reply(kind: str, value: object) -> None:
    print(json.dumps({kind: value}), flush=True)


class Tally:
    """The same checks and the same window as the other peers' tally, in `src/tally.rs`."""

    def __init__(self, load: dict[str, int]) -> None:
        self.live, self.size = load["live"], load["size"]
        self.total = load["backlog"] + self.live
        self.timed_from = load["backlog"] + self.live // 10 if self.live else self.total
        self.next = list(range(KEYS))
        self.received = 0
        self.latencies: list[int] = []
        self.begun = usage()
        self.lock = threading.Lock()
        self.started = threading.Barrier(load["shards"], self.begin)
        self.outcomes: queue.SimpleQueue[tuple[str, object]] = queue.SimpleQueue()

    def begin(self) -> None:
        self.begun = usage()
        if self.live:
            reply("Ok", "ready")

    def initialize(self, initialize_input: InitializeInput) -> None:
        """No shard is read until all can be, which keeps start-up out of the figures."""
        self.started.wait()

    def process_records(self, process_records_input: ProcessRecordsInput) -> None:
        now = time.monotonic_ns()
        with self.lock:
            for record in process_records_input.records:
                data = record.data
                number, intended = HEAD.unpack_from(data)
                (last,) = TAIL.unpack_from(data, len(data) - TAIL.size)
                if len(data) != self.size or number + last != 2**64 - 1:
                    return self.fail("a record is not as it was sent")
                if number != self.next[number % KEYS] or number >= self.total:
                    return self.fail(f"record {number} came in place of {self.next[number % KEYS]}")
                self.next[number % KEYS] += KEYS
                self.received += 1
                if number >= self.timed_from:
                    self.begun = self.begun if self.latencies else usage()
                    self.latencies.append(now - intended)
            if self.received == self.total:
                wall, cpu = (end - start for end, start in zip(usage(), self.begun, strict=True))
                self.outcomes.put(("Ok", {"wall": wall, "cpu": cpu, "latencies": self.latencies}))

    def fail(self, reason: str) -> None:
        self.outcomes.put(("Err", reason))

    def lease_lost(self, lease_lost_input: LeaseLostInput) -> None:
        self.fail("the worker lost a lease")

    def shard_ended(self, shard_ended_input: ShardEndedInput) -> None:
        self.fail("a shard ended")

    def shutdown_requested(self, shutdown_requested_input: ShutdownRequestedInput) -> None:
        pass


def read(application: str, tally: Tally) -> tuple[str, object]:
    scheduler = Scheduler(
        stream_name="bench",
        application_name=application,
        record_processor_factory=lambda: tally,
        initial_position="TRIM_HORIZON",
        shard_sync_interval_millis=1000,
    )
    scheduler.start()
    try:
        return tally.outcomes.get()
    finally:
        scheduler.shutdown()


def main() -> None:
    for service in ("DYNAMODB", "CLOUDWATCH"):
        os.environ[f"AWS_ENDPOINT_URL_{service}"] = sys.argv[1]
    loads: queue.SimpleQueue[str] = queue.SimpleQueue()

    def listen() -> None:
        """Ends the process once the parent has gone, whatever the worker is doing."""
        for line in sys.stdin:
            loads.put(line)
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    for turn, line in enumerate(iter(loads.get, None)):
        reply(*read(f"{os.getpid()}-{turn}", Tally(json.loads(line))))


if __name__ == "__main__":
    main()
