"""What the client makes of an answer that comes from a load balancer, and not from fanlog."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import fanlog


@pytest.mark.parametrize(
    ("status", "may_pass"),
    [(408, True), (429, True), (502, True), (503, True), (504, True), (400, False), (404, False)],
)
def test_only_a_status_that_may_pass_counts_as_unavailable(status, may_pass):
    class Balancer(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_error(status)

    with HTTPServer(("127.0.0.1", 0), Balancer) as balancer:
        threading.Thread(target=balancer.handle_request, daemon=True).start()
        client = fanlog.Client(f"http://127.0.0.1:{balancer.server_port}")
        with pytest.raises(fanlog.FanlogError, match=f"answered {status}") as refusal:
            client.cursor("c").fetch(0)
    assert isinstance(refusal.value, fanlog.UnavailableError) == may_pass
