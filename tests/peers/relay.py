"""A KCL child or a Lambda runtime that posts each call to a port, as a webhook would get it.

Arguments: `kcl` or `lambda`, and the port. It imports little, so that it starts quickly.
"""

import json
import os
import socket
import sys


def request(port, line, body=b""):
    with socket.create_connection(("127.0.0.1", int(port))) as connection:
        head = f"{line} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n"
        connection.sendall(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body)
        head, body = connection.makefile("rb").read().split(b"\r\n\r\n", 1)
    return dict(it.split(": ", 1) for it in head.decode().lower().split("\r\n")[1:]), body


def kcl(port):
    for line in sys.stdin:
        message = json.loads(line)
        if message["action"] == "processRecords":
            records = [{"kinesis": it} for it in message["records"]]
            request(port, "POST /", json.dumps({"Records": records}).encode())
        if message["action"] in ("processRecords", "shardEnded"):
            print(json.dumps({"action": "checkpoint"}), flush=True)
            sys.stdin.readline()
        print(json.dumps({"action": "status", "responseFor": message["action"]}), flush=True)


def runtime(port):
    api = os.environ["AWS_LAMBDA_RUNTIME_API"].rsplit(":", 1)[1]
    path = "/2018-06-01/runtime/invocation"
    while True:
        headers, event = request(api, f"GET {path}/next")
        request(port, "POST /", event)
        request(api, f"POST {path}/{headers['lambda-runtime-aws-request-id']}/response", b"null")


{"kcl": kcl, "lambda": runtime}[sys.argv[1]](sys.argv[2])
