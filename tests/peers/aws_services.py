"""Serves moto's S3, SQS and SNS, and a stand-in for Lambda's Invoke, on one loopback port.

It prints that port, and ends when standard input closes. Each request's signature is checked with
botocore. `GET /seen` gives what the destinations hold and the events that were invoked. After
`PUT /deny`, and until `PUT /allow`, all calls are denied.

The bucket `failed` is in eu-west-1. The function is throttled twice, refuses events of more than 3
records as too large, and fails on the record `poison`.
"""

import base64
import json
import logging
import re
import sys
import threading

import boto3
from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

moto = DomainDispatcherApplication(create_backend_app)
state = {"denies": False, "throttles": 2, "invoked": []}


def client(service, region="us-east-1"):
    return boto3.client(service, region, endpoint_url=url)


def scope_if_signed(request):
    fields = r"/\d+/(.+)/(.+)/aws4_request, ?SignedHeaders=(.+), ?Signature=(.+)"
    region, service, names, signature = re.search(fields, request.headers["Authorization"]).groups()
    headers = {name: request.headers[name] for name in names.split(";")}
    copy = AWSRequest(request.method, url + request.environ["RAW_URI"], headers, request.get_data())
    copy.context["timestamp"] = headers["x-amz-date"]
    kind = S3SigV4Auth if service == "s3" else SigV4Auth
    auth = kind(Credentials("test", "test"), service, region)
    expected = auth.signature(auth.string_to_sign(copy, auth.canonical_request(copy)), copy)
    return (service, region) if signature == expected else None


def error(status, kind, **headers):
    return Response('{"message":"no"}', status, {"x-amzn-ErrorType": kind, **headers})


def invoke(request):
    if request.path != f"/2015-03-31/functions/{FUNCTION}/invocations":
        return error(404, "ResourceNotFoundException")
    if request.headers["X-Amz-Invocation-Type"] == "DryRun":
        return Response(status=204)
    if state["throttles"]:
        state["throttles"] -= 1
        return error(429, "TooManyRequestsException")
    records = json.loads(request.get_data())["Records"]
    texts = [base64.b64decode(record["kinesis"]["data"]).decode() for record in records]
    if len(texts) > 3:
        return error(413, "RequestTooLargeException")
    if "poison" in texts:
        raised = {"errorType": "ValueError", "errorMessage": "cannot stomach it"}
        return Response(json.dumps(raised), headers={"X-Amz-Function-Error": "Unhandled"})
    state["invoked"] += texts
    return Response("null")


def seen():
    s3, sqs = client("s3", "eu-west-1"), client("sqs")
    keys = [item["Key"] for item in s3.list_objects_v2(Bucket="failed").get("Contents", [])]
    objects = {key: json.load(s3.get_object(Bucket="failed", Key=key)["Body"]) for key in keys}
    found = {"s3": objects, "invoked": state["invoked"]}
    for name, queue in queues.items():
        got = sqs.receive_message(QueueUrl=queue, MaxNumberOfMessages=10, VisibilityTimeout=0)
        found[name] = [json.loads(message["Body"]) for message in got.get("Messages", [])]
    return found


@Request.application
def serve(request):
    if request.path == "/seen":
        return Response(json.dumps(seen()))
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
    if scope == ("s3", "us-east-1"):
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
server = make_server("127.0.0.1", 0, serve, threaded=True)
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
