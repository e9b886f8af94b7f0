"""fanlog's Python client, which checks and acknowledges the records of a stored log.

The arguments are the data directory, the load as JSON, and the most records in a batch.
"""

import json
import struct
import sys

import fanlog

KEYS = 1000
HEAD = struct.Struct("<QQ")
TAIL = struct.Struct("<Q")


def main() -> None:
    """Makes the same checks as the other peers' tally, in `src/tally.rs`."""
    load = json.loads(sys.argv[2])
    size, left, expected = load["size"], load["backlog"], list(range(KEYS))
    cursor = fanlog.Client(sys.argv[1]).cursor("bench", max_records=int(sys.argv[3]))
    while left > 0:
        with next(cursor) as batch:
            for record in batch:
                data = record.data
                number, _ = HEAD.unpack_from(data)
                (last,) = TAIL.unpack_from(data, len(data) - TAIL.size)
                if len(data) != size or number + last != 2**64 - 1:
                    sys.exit("a record is not as it was sent")
                if number != expected[number % KEYS]:
                    sys.exit(f"record {number} came in place of {expected[number % KEYS]}")
                expected[number % KEYS] += KEYS
        left -= len(batch)


if __name__ == "__main__":
    main()
