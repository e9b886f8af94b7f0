"""A child that speaks the MultiLang protocol by hand, and misbehaves as its argument says.

It notes each message that it gets in the file `heard`, and each record's text in `handled`.
"""

import base64
import json
import os
import subprocess
import sys
import time
from pathlib import Path

MODE = sys.argv[1]


def note(name, line):
    with open(name, "a") as out:
        out.write(line + "\n")


def hear():
    line = sys.stdin.readline()
    if not line:
        if MODE == "slow":
            time.sleep(3)
            note("exited", "")
        sys.exit()
    message = json.loads(line)
    if MODE != "lazy":
        note("heard", line.strip())
    return message


def say(**message):
    print(json.dumps(message), flush=True)


def checkpoint(number=None, sub=None):
    if MODE == "dotnet":
        say(action="checkpoint", sequenceNumber=number, error=None)
    elif MODE == "kcl1":
        say(action="checkpoint", checkpoint=number)
    else:
        say(action="checkpoint", sequenceNumber=number, subSequenceNumber=sub)
    hear()


def first_time():
    if Path("misbehaved").exists():
        return False
    Path("misbehaved").touch()
    return True


def process(records):
    for record in records:
        text = base64.b64decode(record["data"]).decode().rstrip(".")
        if MODE == "poison" and text.startswith("poison") and not Path("fixed").exists():
            sys.exit(1)
        if MODE == "hang" and text == "third" and first_time():
            time.sleep(600)
        if MODE == "slow":
            time.sleep(1)
            checkpoint(record["sequenceNumber"])
        note("handled", text)
        if MODE == "hang" and text == "second" and previous:
            # A record of an earlier batch, which is no longer at hand.
            checkpoint(previous[0]["sequenceNumber"], 0)
    if MODE == "sample":
        checkpoint(records[-1]["sequenceNumber"], records[-1]["subSequenceNumber"])
        checkpoint("1", 0)
    if MODE == "number":
        checkpoint(records[-1]["sequenceNumber"])
    if MODE == "noisy":
        print("x" * 300_000, '{"action":"login"}', "\x1b[2Jhello", sep="\n")
        print("a warning", file=sys.stderr, flush=True)
        print("no newline", end="")


if MODE == "parent":
    grandchild = subprocess.Popen(["sleep", "600"])
    note("pids", f"{os.getpid()}\n{grandchild.pid}")
    time.sleep(600)

previous = []
while True:
    message = hear()
    action = message["action"]
    if action == "processRecords":
        process(message["records"])
        previous = message["records"]
        if MODE == "confused" and first_time():
            action = "initialize"
    elif MODE == "kcl1" and action not in ("initialize", "shutdown"):
        sys.exit(f"unknown action {action}")
    elif action == "shutdown" and message["reason"] == "TERMINATE":
        checkpoint()
    elif action == "shardEnded" and MODE == "word":
        checkpoint("SHARD_END")
    elif action == "shardEnded" and MODE == "forgetful" and first_time():
        pass
    elif action in ("shardEnded", "shutdownRequested"):
        checkpoint()
    say(action="status", responseFor=action)
    if MODE == "quitter" and action == "processRecords" and first_time():
        sys.exit()
    if MODE == "late" and action == "processRecords" and first_time():
        say(action="checkpoint")
        print("sent", flush=True)
        hear()
