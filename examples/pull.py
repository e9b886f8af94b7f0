"""A processor that pulls from fanlog's HTTP API, with only the standard library.

    export FANLOG_TOKEN=$(openssl rand -hex 16)
    fanlog run --stream orders --data-dir ./orders --listen 127.0.0.1:7070 &
    python3 pull.py http://127.0.0.1:7070 billing

Run several copies to share the shards.
"""

import base64
import json
import os
import sys
import time
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen


def handle(data: bytes) -> None:
    """Your work goes here. A record can come more than once."""
    print(data.decode(errors="replace"), flush=True)


def post(url: str, body: dict[str, Any]) -> Any:
    headers = {"Content-Type": "application/json"}
    if token := os.environ.get("FANLOG_TOKEN"):
        headers["Authorization"] = f"Bearer {token}"
    with urlopen(Request(url, json.dumps(body).encode(), headers), timeout=60) as reply:
        return json.load(reply) if reply.status == 200 else None


def process_one_batch(server: str, cursor: str) -> None:
    fetch = {"max_records": 100, "wait_ms": 20_000, "lease_ms": 60_000, "base64": True}
    batch = post(f"{server}/v1/cursors/{cursor}/fetch", fetch)
    if batch is None:
        return
    done = 0
    try:
        for record in batch["records"]:
            handle(base64.b64decode(record["data_base64"]))
            done += 1
    finally:
        # If `handle` has raised, its record and the rest come again.
        post(f"{server}/v1/batches/{batch['batch_id']}/ack", {"count": done})


def main(server: str, cursor: str) -> None:
    while True:
        try:
            process_one_batch(server, cursor)
        except HTTPError as error:
            problem = json.load(error)
            print(problem["message"], file=sys.stderr)
            # A late acknowledgement or a restart only means that some records come again.
            if problem["kind"] != "not_out" and error.code != 503:
                sys.exit(1)
            time.sleep(1)
        except (OSError, HTTPException) as error:
            print(f"trying again: {error}", file=sys.stderr)
            time.sleep(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
