"""Serves moto's S3, SQS and SNS, and a stand-in for Lambda's Invoke, on one loopback port.

It prints that port, and ends when standard input closes. Each request's signature is checked with
botocore. `GET /seen` gives what the destinations hold and the events that were invoked. After
`PUT /deny`, and until `PUT /allow`, all calls are denied. After `PUT /skew` its clock is an hour
ahead. `GET /callers` gives the keys that each service has seen, and `GET /totals` each window's
records.

The bucket `failed` is in eu-west-1. The function is throttled twice, refuses events of more than 3
records as too large, and fails on the record `poison`. It hangs up the first time that it has the
record `cut off`.
"""

import base64
import json
import logging
import re
import socket
import sys
import threading
import time
from datetime import datetime, timedelta, timezone
from email.utils import format_datetime

import boto3
from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import WSGIRequestHandler, make_server
from werkzeug.wrappers import Request, Response

moto = DomainDispatcherApplication(create_backend_app)
state = {"denies": False, "throttles": 2, "invoked": [], "totals": [], "skew": timedelta()}
invoked_at = []
callers = {}


def now():
    return datetime.now(timezone.utc) + state["skew"]


class Handler(WSGIRequestHandler):
    def date_time_string(self, timestamp=None):
        return format_datetime(now(), usegmt=True)


def client(service, region="us-east-1"):
    return boto3.client(service, region, endpoint_url=url)


def scope_if_signed(request):
    fields = r"/\d+/(.+)/(.+)/aws4_request, ?SignedHeaders=(.+), ?Signature=(.+)"
    region, service, names, signature = re.search(fields, request.headers["Authorization"]).groups()
    headers = {name: request.headers[name] for name in names.split(";")}
    copy = AWSRequest(request.method, url + request.environ["RAW_URI"], headers, request.get_data())
    copy.context["timestamp"] = headers["x-amz-date"]
    kind = S3SigV4Auth if service == "s3" else SigV4Auth
    key = re.search(r"Credential=(\w+)", request.headers["Authorization"])[1]
    callers.setdefault(service, set()).add(key)
    # A role's key has the secret that the tests' STS gives.
    auth = kind(Credentials(key, "test" if key == "test" else "s"), service, region)
    expected = auth.signature(auth.string_to_sign(copy, auth.canonical_request(copy)), copy)
    signed_at = datetime.strptime(headers["x-amz-date"], "%Y%m%dT%H%M%S%z")
    is_timely = abs(signed_at - now()) < timedelta(minutes=5)
    return (service, region) if signature == expected and is_timely else None


def error(status, kind, **headers):
    return Response('{"message":"no"}', status, {"x-amzn-ErrorType": kind, **headers})


def invoke(request):
    if request.path == f"/2015-03-31/functions/{FUNCTION}/configuration":
        return Response('{"Timeout":3}')
    if request.path != f"/2015-03-31/functions/{FUNCTION}/invocations":
        return error(404, "ResourceNotFoundException")
    if request.headers["X-Amz-Invocation-Type"] == "DryRun":
        return Response(status=204)
    if state["throttles"]:
        state["throttles"] -= 1
        return error(429, "TooManyRequestsException")
    event = json.loads(request.get_data())
    texts = [base64.b64decode(record["kinesis"]["data"]).decode() for record in event["Records"]]
    if len(texts) > 3:
        return error(413, "RequestTooLargeException")
    if "poison" in texts:
        raised = {"errorType": "ValueError", "errorMessage": "cannot stomach it"}
        return Response(json.dumps(raised), headers={"X-Amz-Function-Error": "Unhandled"})
    state["invoked"] += texts
    invoked_at.append(time.monotonic())
    if state["invoked"] == ["cut off"]:
        request.environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
    if "window" not in event:
        return Response("null")
    total = event["state"].get("total", []) + texts
    if event["isFinalInvokeForWindow"]:
        state["totals"].append(total)
    return Response(json.dumps({"state": {"total": total}}))


def seen():
    s3, sqs = client("s3", "eu-west-1"), client("sqs")
    keys = [item["Key"] for item in s3.list_objects_v2(Bucket="failed").get("Contents", [])]
    objects = {key: json.load(s3.get_object(Bucket="failed", Key=key)["Body"]) for key in keys}
    found = {"s3": objects, "invoked": state["invoked"], "invoked_at": invoked_at}
    for name, queue in queues.items():
        got = sqs.receive_message(QueueUrl=queue, MaxNumberOfMessages=10, VisibilityTimeout=0)
        found[name] = [json.loads(message["Body"]) for message in got.get("Messages", [])]
    return found


@Request.application
def serve(request):
    if request.path == "/seen":
        return Response(json.dumps(seen()))
    if request.path == "/callers":
        return Response(json.dumps(callers, default=sorted))
    if request.path == "/totals":
        return Response(json.dumps(state["totals"]))
    if request.path == "/skew":
        state["skew"] = timedelta(hours=1)
        return Response()
    if request.path in ("/deny", "/allow"):
        state["denies"] = request.path == "/deny"
        return Response()
    if request.user_agent.string.startswith("Boto3"):
        return moto
    scope = scope_if_signed(request)
    if not scope:
        return error(403, "InvalidSignatureException")
    if state["denies"]:
        return error(403, "AccessDeniedException")
    if scope == ("lambda", "eu-west-1"):
        return invoke(request)
    if scope == ("s3", "us-east-1") and request.path.startswith("/failed"):
        return error(301, "PermanentRedirect", **{"x-amz-bucket-region": "eu-west-1"})
    copy = Request.from_values(
        request.environ["RAW_URI"],
        url,
        method=request.method,
        headers=list(request.headers),
        data=request.get_data(),
    )
    return Response.from_app(moto, copy.environ, buffered=True)


FUNCTION = "arn:aws:lambda:eu-west-1:123456789012:function:alarms:live"
logging.getLogger("werkzeug").setLevel(logging.ERROR)
server = make_server("127.0.0.1", 0, serve, threaded=True, request_handler=Handler)
url = f"http://127.0.0.1:{server.server_port}"
threading.Thread(target=server.serve_forever, daemon=True).start()

place = {"LocationConstraint": "eu-west-1"}
client("s3", "eu-west-1").create_bucket(Bucket="failed", CreateBucketConfiguration=place)
queues = {name: client("sqs").create_queue(QueueName=name)["QueueUrl"] for name in ("sqs", "sns")}
client("sns").subscribe(
    TopicArn=client("sns").create_topic(Name="failed")["TopicArn"],
    Protocol="sqs",
    Endpoint="arn:aws:sqs:us-east-1:123456789012:sns",
    Attributes={"RawMessageDelivery": "true"},
)
print(server.server_port, flush=True)
sys.stdin.read()
