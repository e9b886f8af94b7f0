"""A Lambda function that notes each record in a file named after its stream, and each of its
processes in `children`."""

import base64
import os
import time
from pathlib import Path


def note(name, lines):
    with Path(name).open("a") as out:
        out.write("".join(f"{line}\n" for line in lines))


note("children", [os.getpid()])


def handler(event, context):
    (arn,) = {record["eventSourceARN"] for record in event["Records"]}
    time.sleep(0.02)
    data = (base64.b64decode(it["kinesis"]["data"]).decode().rstrip(".") for it in event["Records"])
    note(f"from-{arn.rpartition('/')[2]}", data)
