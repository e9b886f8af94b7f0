"""Copies a stream into SQLite, with each record exactly once.

    python3 exactly_once.py ./data orders.db

The database holds its own place in the stream. So it stays right if this program is killed, and also
if the database is restored from a backup.
"""

import sqlite3
import sys

import fanlog

SCHEMA = """
CREATE TABLE IF NOT EXISTS orders (key TEXT, data BLOB);
CREATE TABLE IF NOT EXISTS positions (shard TEXT PRIMARY KEY, position TEXT);
"""


def main(address: str, path: str) -> None:
    db = sqlite3.connect(path)
    db.executescript(SCHEMA)
    stored = [position for (position,) in db.execute("SELECT position FROM positions")]
    for batch in fanlog.Client(address).cursor("sqlite", start_after=stored):
        # The transaction ends first, so a batch is acknowledged only once it is committed.
        with batch, db:
            for record in batch:
                db.execute("INSERT INTO orders VALUES (?, ?)", (record.partition_key, record.data))
            db.execute("REPLACE INTO positions VALUES (?, ?)", (batch.shard_id, batch.position))


if __name__ == "__main__":
    main(*sys.argv[1:])
