"""A Lambda handler behind a URL; see fanlog.toml. Usage: webhook.py [PORT]"""

import base64
import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


def lambda_handler(event: dict[str, Any]) -> dict[str, Any]:
    for record in (entry["kinesis"] for entry in event["Records"]):
        try:
            order = json.loads(base64.b64decode(record["data"]))
        except ValueError:
            # The records before this one are done; it and the rest come again.
            return {"batchItemFailures": [{"itemIdentifier": record["sequenceNumber"]}]}
        print(f"billed {order!r}", flush=True)
    return {"batchItemFailures": []}


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = json.dumps(lambda_handler(event)).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)


if __name__ == "__main__":
    port = int(sys.argv[1]) if len(sys.argv) > 1 else 9000
    server = ThreadingHTTPServer(("127.0.0.1", port), Webhook)
    print(f"listening on {server.server_port}", flush=True)
    server.serve_forever()
