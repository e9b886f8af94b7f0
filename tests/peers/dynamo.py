"""Serves moto's DynamoDB on loopback until standard input closes, and prints its ports.

moto is not safe under concurrent requests, so one thread handles them all. Others only read and
write the sockets, so that a client that is frozen in mid-request holds up nobody.

Each port is a way in to the same tables. `PUT /fault` with a word as its body sets what that port
does from then on: `delay` (writes, until the fault changes), `throttle` (two calls in three), `page`
(one item a page), `deny` or `none`.
"""

import io
import itertools
import json
import logging
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

moto = create_backend_app("dynamodb")
one_thread = ThreadPoolExecutor(1)


def error(name):
    body = json.dumps({"__type": f"com.amazonaws.dynamodb.v20120810#{name}", "message": "no"})
    return Response(body, 400, content_type="application/x-amz-json-1.0")


def way_in():
    fault, calls, mended = "none", itertools.count(), threading.Event()

    @Request.application
    def serve(request):
        nonlocal fault
        body = request.get_data()
        if request.path == "/fault":
            fault = body.decode()
            mended.clear() if fault == "delay" else mended.set()
            return Response()
        target = request.headers["X-Amz-Target"]
        if fault == "delay" and target.endswith("Item"):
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


logging.getLogger("werkzeug").setLevel(logging.ERROR)
print(way_in(), way_in(), flush=True)
sys.stdin.read()
