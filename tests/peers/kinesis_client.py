"""Reads the stream `orders`, or the one in $STREAM, with boto3, and prints each record's start.

Its argument says how: `poll`, `fan-out`, or with the calls that `flink` or `spark` makes. It tries
again after a fault of the network or a server, and after throttling. Any other error ends it.
"""

import os
import sys
import time

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from urllib3.exceptions import HTTPError

MODE, NAME = sys.argv[1], os.environ.get("STREAM", "orders")
kinesis = boto3.client("kinesis", "us-east-1", config=Config(retries={"total_max_attempts": 1}))
arn = kinesis.describe_stream(StreamName=NAME)["StreamDescription"]["StreamARN"]
stream = {"StreamARN": arn} if MODE == "flink" else {"StreamName": NAME}
parents, last, iterators, ended = {}, {}, {}, set()
if MODE == "fan-out":
    consumer = kinesis.register_stream_consumer(StreamARN=arn, ConsumerName="boto")["Consumer"]


def discover():
    wanted = {"Type": "FROM_TRIM_HORIZON"}
    if MODE == "flink" and parents:
        wanted = {"Type": "AFTER_SHARD_ID", "ShardId": max(parents)}
    page = kinesis.list_shards(**stream, ShardFilter=wanted, MaxResults=2)
    shards = page["Shards"]
    while "NextToken" in page:
        page = kinesis.list_shards(NextToken=page["NextToken"], MaxResults=2)
        shards += page["Shards"]
    # Only a whole listing counts, since one that has found a shard may never be made again.
    for shard in shards:
        names = ("ParentShardId", "AdjacentParentShardId")
        parents[shard["ShardId"]] = {shard[name] for name in names if name in shard}


def take(shard, page, goes_on):
    for record in page["Records"]:
        data = record["Data"]
        print("aggregate" if data[0] == 0xF3 else data.rstrip(b".").decode(), flush=True)
        last[shard] = record["SequenceNumber"]
    if not goes_on:
        ended.add(shard)
        parents.update({it["ShardId"]: set(it["ParentShards"]) for it in page["ChildShards"]})


def iterator(shard):
    start = {"ShardIteratorType": "TRIM_HORIZON"}
    if shard in last:
        start = {
            "ShardIteratorType": "AFTER_SEQUENCE_NUMBER",
            "StartingSequenceNumber": last[shard],
        }
    return kinesis.get_shard_iterator(**stream, ShardId=shard, **start)["ShardIterator"]


def poll(shard):
    if MODE == "spark":
        # It probes for news, and then starts each micro-batch from its last number.
        page = {"NextShardIterator": iterator(shard), "Records": [], "MillisBehindLatest": 1}
        while not page["Records"] and page["MillisBehindLatest"] and "NextShardIterator" in page:
            page = kinesis.get_records(ShardIterator=page["NextShardIterator"], Limit=1)
        iterators.pop(shard, None)
    page = kinesis.get_records(ShardIterator=iterators.get(shard) or iterator(shard))
    iterators[shard] = page.get("NextShardIterator")
    take(shard, page, iterators[shard])


def subscribe(shard):
    start = {"Type": "TRIM_HORIZON"}
    if shard in last:
        start = {"Type": "AFTER_SEQUENCE_NUMBER", "SequenceNumber": last[shard]}
    events = kinesis.subscribe_to_shard(
        ConsumerARN=consumer["ConsumerARN"], ShardId=shard, StartingPosition=start
    )["EventStream"]
    for event in events:
        page = event["SubscribeToShardEvent"]
        take(shard, page, page.get("ContinuationSequenceNumber"))
        if not page["MillisBehindLatest"]:
            break
    events.close()


while True:
    try:
        if MODE in ("flink", "spark") or not parents:
            discover()
        for shard in [it for it in parents if it not in ended and parents[it] <= ended]:
            (subscribe if MODE == "fan-out" else poll)(shard)
    except ClientError as error:
        passing = ("InternalFailureException", "ProvisionedThroughputExceededException")
        if error.response["Error"]["Code"] not in passing:
            raise
    except (BotoCoreError, HTTPError):
        pass
    time.sleep(0.05)
