"""A Lambda function that appends each record's key and count to `invoked`, and now and then
fails or dies before that."""

import base64
import os
import random

OUT = os.open("invoked", os.O_WRONLY | os.O_APPEND)


def handler(event, context):
    if random.random() < 0.002:
        os._exit(3)
    if random.random() < 0.005:
        raise RuntimeError("now and then")
    data = (base64.b64decode(it["kinesis"]["data"]) for it in event["Records"])
    os.write(OUT, b"".join(it.rstrip(b".") + b"\n" for it in data))
