"""Serves copies of moto's DynamoDB on loopback until standard input closes.

Loading moto takes a second, so this process does it once and prints a port. Each connection to that
port gets a fork with no tables, which sends its own two ports and lives until the connection closes.

moto is not safe under concurrent requests, so one thread handles them all. Others only read and
write the sockets, so that a client that is frozen in mid-request holds up nobody.

Each port is a way in to the same tables. `PUT /fault` with a word as its body sets what that port
does from then on: `delay` (writes, until the fault changes), `delay-scans` (likewise), `throttle`
(two calls in three), `page` (one item a page), `deny` or `none`.
"""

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
from concurrent.futures import ThreadPoolExecutor

from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

moto = create_backend_app("dynamodb")


def error(name):
    body = json.dumps({"__type": f"com.amazonaws.dynamodb.v20120810#{name}", "message": "no"})
    return Response(body, 400, content_type="application/x-amz-json-1.0")


def way_in(one_thread):
    fault, calls, mended = "none", itertools.count(), threading.Event()

    @Request.application
    def serve(request):
        nonlocal fault
        body = request.get_data()
        if request.path == "/fault":
            fault = body.decode()
            mended.clear() if fault.startswith("delay") else mended.set()
            return Response()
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
        environ = {**request.environ, "wsgi.input": io.BytesIO(body)}
        environ["CONTENT_LENGTH"] = str(len(body))
        return one_thread.submit(Response.from_app, moto, environ, buffered=True).result()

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
