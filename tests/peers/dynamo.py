"""Serves copies of moto's DynamoDB on loopback until standard input closes.

Loading moto takes a second, so this process does it once and prints a port. Each connection to that
port gets a fork with no tables, which sends its own two ports and lives until the connection closes.

moto is not safe under concurrent requests, so one thread handles them all. Others only read and
write the sockets, so that a client that is frozen in mid-request holds up nobody.

Each port is a way in to the same tables. `PUT /fault` with a word as its body sets what that port
does from then on: `delay` (writes, until the fault changes), `delay-scans` (likewise), `throttle`
(two calls in three), `page` (one item a page), `partition` (see `Partition`), `deny` or `none`.
"""

import functools
import gc
import io
import itertools
import json
import logging
import os
import select
import socketserver
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from moto.dynamodb.models import Item
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

moto = create_backend_app("dynamodb")


def error(name):
    body = json.dumps({"__type": f"com.amazonaws.dynamodb.v20120810#{name}", "message": "no"})
    return Response(body, 400, content_type="application/x-amz-json-1.0")


class Partition:
    """The whole table on one partition: 1,000 write units and 3,000 read units a second."""

    def __init__(self):
        self.rates = {"write": 1000, "read": 3000}
        self.left, self.then = dict(self.rates), time.monotonic()
        self.usage = {"throttled": 0, "PutItem": 0, "DeleteItem": 0, "Query": 0, "Scan": 0}

    def call(self, operation, body, answer):
        if operation not in self.usage:
            return answer()
        kind, now = "write" if operation.endswith("Item") else "read", time.monotonic()
        for name, rate in self.rates.items():
            self.left[name] = min(rate, self.left[name] + rate * (now - self.then))
        self.then = now
        if self.left[kind] <= 0:
            self.usage["throttled"] += 1
            return error("ProvisionedThroughputExceededException")
        response = answer()
        if kind == "write":
            units = size(json.loads(body).get("Item", {})) // 1024 + 1
        else:
            units = sum(map(size, json.loads(response.data).get("Items", []))) // 4096 + 1
        self.left[kind] -= units
        self.usage[operation] += units
        return response


def size(item):
    values = [(name, *pair) for name, value in item.items() for pair in value.items()]
    return sum(len(name) + len(it) * (3 if kind == "B" else 4) // 4 for name, kind, it in values)


def way_in(one_thread):
    fault, calls, mended = "none", itertools.count(), threading.Event()
    partition = Partition()

    @Request.application
    def serve(request):
        nonlocal fault
        body = request.get_data()
        if request.path == "/fault":
            fault = body.decode()
            mended.clear() if fault.startswith("delay") else mended.set()
            return Response()
        if request.path == "/usage":
            return Response(json.dumps(partition.usage))
        target = request.headers["X-Amz-Target"]
        if fault == "delay" and target.endswith("Item"):
            mended.wait()
        if fault == "delay-scans" and target.endswith("Scan"):
            mended.wait()
        if fault == "deny":
            return error("AccessDeniedException")
        if fault == "throttle" and next(calls) % 3:
            return error("ProvisionedThroughputExceededException")
        if fault == "page" and target.endswith(("Scan", "Query")):
            body = json.dumps({**json.loads(body), "Limit": 1}).encode()
        # moto keeps each copy that a read makes, until collecting garbage takes longer than a lease.
        Item.instances_tracked.clear()
        environ = {**request.environ, "wsgi.input": io.BytesIO(body)}
        environ["CONTENT_LENGTH"] = str(len(body))
        answer = functools.partial(Response.from_app, moto, environ, buffered=True)
        if fault == "partition":
            answer = functools.partial(partition.call, target.split(".")[1], body, answer)
        return one_thread.submit(answer).result()

    server = make_server("127.0.0.1", 0, serve, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


class Copy(socketserver.StreamRequestHandler):
    def handle(self):
        self.server.socket.close()
        one_thread = ThreadPoolExecutor(1)
        self.wfile.write(f"{way_in(one_thread)} {way_in(one_thread)}\n".encode())
        self.rfile.read()
        os._exit(0)


class Copies(socketserver.ForkingTCPServer):
    request_queue_size = max_children = 1024


logging.getLogger("werkzeug").setLevel(logging.ERROR)
# The first call loads much more.
moto.test_client().post("/", json={}, headers={"X-Amz-Target": "DynamoDB_20120810.ListTables"})
gc.freeze()
with Copies(("127.0.0.1", 0), Copy) as copies:
    print(copies.server_address[1], flush=True)
    while sys.stdin not in select.select([sys.stdin, copies], [], [])[0]:
        copies.handle_request()
        copies.collect_children()
