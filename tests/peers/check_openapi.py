"""Checks docs/openapi.yaml against the router and against a running server.

Usage: check_openapi.py URL. The log has one shard: a gzip record, a plain one, a gap and a third.
The processor `p` fails on each, and keeps it as a dead letter; `q` stops at the first.
"""

import json
import os
import re
import sys
from datetime import datetime
from http.client import HTTPConnection
from pathlib import Path

import yaml
from jsonschema import Draft202012Validator, FormatChecker

ROOT = Path(__file__).parents[2]
SPEC = yaml.safe_load((ROOT / "docs/openapi.yaml").read_text())
METHODS = {"get", "put", "post", "delete", "patch"}
LINES = "application/x-ndjson"
FORMATS = FormatChecker(formats=[])
succeeded = set()


@FORMATS.checks("date-time", raises=ValueError)
def has_zone(value):
    return not isinstance(value, str) or datetime.fromisoformat(value).tzinfo is not None


def resolve(node):
    """Follows a reference within the file."""
    if "$ref" not in node:
        return node
    target = SPEC
    for part in node["$ref"].split("/")[1:]:
        target = target[part]
    return target


def forbid_undescribed_fields(node):
    """Clients must allow further fields, but a reply should have none that the file leaves out."""
    if isinstance(node, dict):
        if "/schemas/" in node.get("$ref", "") and "properties" in resolve(node):
            node["unevaluatedProperties"] = False
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            forbid_undescribed_fields(child)


forbid_undescribed_fields(SPEC)


def validator(schema):
    return Draft202012Validator(
        {**schema, "components": SPEC["components"]}, format_checker=FORMATS
    )


def connect():
    return HTTPConnection(sys.argv[1].removeprefix("http://"), timeout=80)


def send(method, path, body=None, headers=None, connection=None):
    usual = {
        "Authorization": f"Bearer {os.environ['FANLOG_TOKEN']}",
        "Content-Type": "application/json",
    }
    connection = connection or connect()
    connection.request(method, path, body, usual | (headers or {}))
    reply = connection.getresponse()
    return reply, reply.read()


def call(status, method, route, value=None, body=None, headers=None, connection=None):
    """Makes a request. The file and the server must agree on it, and on the reply."""
    operation = SPEC["paths"][route][method]
    if body is not None:
        schema = operation["requestBody"]["content"]["application/json"]["schema"]
        assert validator(schema).is_valid(body) == (status != 400), (route, body)
        body = json.dumps(body)
    reply, text = send(
        method.upper(),
        re.sub(r"{\w+}", str(value), route.replace("{name}/dead", "p/dead")),
        body,
        headers,
        connection,
    )
    assert reply.status == status, (route, reply.status, text)
    if status < 300:
        succeeded.add((route, method))

    responses = operation["responses"]
    described = resolve(responses.get(str(status)) or responses[f"{status // 100}XX"])
    for name, header in described.get("headers", {}).items():
        assert name in reply.headers or header.get("required") is False, (route, name)
    if "content" not in described:
        assert not text, (route, text)
        return None
    kind = reply.headers["Content-Type"]
    values = [json.loads(it) for it in (text.splitlines() if kind == LINES else [text])]
    for it in values:
        validator(described["content"][kind]["schema"]).validate(it)
    return values if kind == LINES else values[0]


for schema in SPEC["components"]["schemas"].values():
    Draft202012Validator.check_schema(schema)

routes = re.findall(r'\.route\(\s*"([^"]+)"', (ROOT / "src/server/routes.rs").read_text())
assert set(routes) == set(SPEC["paths"]), set(routes) ^ set(SPEC["paths"])
for route, item in SPEC["paths"].items():
    reply, text = send("OPTIONS", re.sub(r"{\w+}", "1", route))
    assert reply.status == 405, route
    assert set(reply.headers["Allow"].lower().split(",")) - {"head"} == METHODS & set(item), route
    validator({"$ref": "#/components/schemas/Problem"}).validate(json.loads(text))

CURSOR, BATCH, GAP = "/v1/cursors/{name}", "/v1/batches/{id}", "/v1/gaps/{id}/accept"
FETCH = f"{CURSOR}/fetch"
SKIP = {"decode": "gzip", "on_exhausted": "skip"}
OPTIONS = {"aggregates": "raw", "on_gap": "continue", "when_full": "block", "unsynced": False}

batch = call(200, "post", FETCH, "a", {"decode": "gzip", "lease_ms": 3_600_000})["batch_id"]
call(204, "post", FETCH, "a", {"wait_ms": 0})
call(409, "post", FETCH, "a", {"options": OPTIONS})
call(409, "post", f"{CURSOR}/hold", "a", {})
call(409, "delete", CURSOR, "a")
call(204, "post", f"{BATCH}/extend", batch, {"lease_ms": 60_000})
call(204, "post", f"{BATCH}/ack", batch, {"count": 1, "durable": True})
call(409, "post", f"{BATCH}/ack", batch, {})
call(204, "post", f"{CURSOR}/flush", "a")
call(422, "post", FETCH, "a", {"decode": "gzip"})
batch = call(200, "post", FETCH, "a", SKIP)
assert batch["skipped"] and not batch["records"]
call(204, "post", f"{BATCH}/return", batch["batch_id"], {"error": "no database"})
batch = call(200, "post", FETCH, "a", {"base64": True, "max_records": 5})
assert batch["attempt"] > 1
given_up = {"sequence_number": batch["records"][0]["sequence_number"], "error": "not gzip"}
call(200, "post", f"{BATCH}/dead-letter", batch["batch_id"], given_up)
call(400, "post", f"{BATCH}/dead-letter", batch["batch_id"], {})
call(204, "post", f"{BATCH}/ack", batch["batch_id"])
assert "a" in call(200, "get", "/v1/dead-letters")["cursors"]
assert call(409, "post", FETCH, "a")["kind"] == "gap"
call(200, "post", FETCH, "b", SKIP, {"Accept": LINES})

assert call(200, "get", "/v1/status")["gaps"]
assert call(200, "get", "/v1/streams")["streams"][0]["name"] == "orders"
call(204, "post", GAP, 1)
call(404, "post", GAP, 2)
call(204, "delete", CURSOR, "a")
call(404, "delete", CURSOR, "a")
holder = connect()
call(204, "post", f"{CURSOR}/hold", "c", OPTIONS, connection=holder)
batch = call(200, "post", FETCH, "c", {}, connection=holder)["batch_id"]
call(204, "post", f"{BATCH}/release", batch)
call(204, "post", f"{BATCH}/ack", batch)

SEEK, POSITIONS = f"{CURSOR}/seek", f"{CURSOR}/positions"
assert call(201, "post", CURSOR, "e", {"at": "latest"})["skipped"]
assert "e" in [cursor["name"] for cursor in call(200, "get", "/v1/cursors")["cursors"]]
export = call(200, "get", POSITIONS, "e")
assert not call(200, "post", POSITIONS, "f", export)["exists"]
assert call(200, "post", SEEK, "f", {"to": "oldest", "dry_run": True})["replayed"]
last = call(200, "post", "/v1/read", body={})[-1]
call(200, "post", SEEK, "f", {"to": {"time": last["arrival_time"]}})
record = {key: last[key] for key in ("shard_id", "sequence_number")}
call(200, "post", SEEK, "f", {"to": {"record": record}})
call(400, "post", SEEK, "f", {})
call(400, "post", SEEK, "f", {"to": "newest"})
call(404, "post", SEEK, "g", {"to": "oldest", "dry_run": True})
export["positions"][0]["stream_arn"] += "-other"
assert call(409, "post", POSITIONS, "f", export)["kind"] == "wrong_stream"

LETTERS = f"{CURSOR}/dead-letters"
letter = call(200, "get", LETTERS)["ids"][0]
assert "data_base64" in call(200, "get", f"{LETTERS}/{{id}}", letter)
assert call(200, "post", f"{LETTERS}/{{id}}/redrive", letter)["error"]
assert call(200, "post", f"{CURSOR}/redrive", "p", {"ids": [letter]})["errors"][0]
call(204, "delete", f"{LETTERS}/{{id}}", letter)
call(404, "get", f"{LETTERS}/{{id}}", letter)

call(204, "post", f"{CURSOR}/pause", "f", {})
call(204, "post", f"{CURSOR}/resume", "f", {})
call(404, "post", f"{CURSOR}/pause", "g", {})
call(204, "post", f"{CURSOR}/kcl", "f", {"taken_over": {"checkpoints": 1, "counters": 2}})
call(204, "post", f"{CURSOR}/disown", "f", {})
call(409, "post", f"{CURSOR}/disown", "p", {})
call(204, "post", f"{CURSOR}/rename", "f", {"to": "h"})
call(404, "post", f"{CURSOR}/rename", "f", {"to": "i"})
times = {"since": last["arrival_time"], "until": datetime.now().astimezone().isoformat()}
assert call(200, "post", f"{CURSOR}/replay", "p", times)[-1]["finished"]
call(400, "post", f"{CURSOR}/replay", "p", {})
assert call(200, "post", "/v1/reload", body={"dry_run": True, "restart": ["p"]})["restarted"]

call(204, "post", f"{CURSOR}/limit", "q", {"max_records_per_second": 100})
call(400, "post", f"{CURSOR}/limit", "q", {"max_records_per_second": 0})
call(400, "post", f"{CURSOR}/limit", "q", {})
stall = call(200, "post", f"{CURSOR}/isolate", "q", {})["stalls"][0]
stuck = {key: stall[key] for key in ("shard_id", "sequence_number", "sub_sequence_number")}
call(200, "post", f"{CURSOR}/set-aside", "q", stuck)
call(404, "post", f"{CURSOR}/set-aside", "q", stuck)
call(400, "post", f"{CURSOR}/set-aside", "q", {})

assert len(call(200, "post", "/v1/read", body=SKIP)) == 4
assert "error" in call(200, "post", "/v1/read", body={"decode": "gzip"})[-1]
narrow = {"shard_id": "shardId-000000000000", "from_sequence_number": "1", "partition_key": "key"}
times = {"since": "1970-01-01T00:00:00Z", "until": "2100-01-01T01:00:00+01:00"}
form = {"limit": 1, "follow": False, "base64": True, "aggregates": "raw"}
call(200, "post", "/v1/read", body=narrow | times | form)
call(400, "post", "/v1/read", body={"since": "2026-03-01T02:05:00"})

for bad in {"wait_ms": 60_001}, {"lease_ms": 3_600_001}, {"max_records": 0}, {"unknown": 1}:
    call(400, "post", FETCH, "d", bad)
call(400, "post", FETCH, "d", {"on_exhausted": "skip"})
call(400, "post", "/v1/read", body={"from_sequence_number": "1"})
call(401, "get", "/v1/status", headers={"Authorization": ""})
call(403, "get", "/v1/status", headers={"Origin": "null"})
call(413, "post", "/v1/read", body={"partition_key": "k" * 70_000})
call(415, "post", "/v1/read", headers={"Content-Type": "text/plain"})

described = {(route, it) for route, item in SPEC["paths"].items() for it in METHODS & set(item)}
assert succeeded == described, f"never called with success: {described - succeeded}"
