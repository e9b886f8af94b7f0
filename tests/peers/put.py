"""Puts numbered records into the stream `orders` with boto3, and prints their data.

Usage: put.py FIRST COUNT. The stream is created when FIRST is 0.
"""

import os
import sys

import boto3

first, count = map(int, sys.argv[1:])
kinesis = boto3.client("kinesis", region_name=os.environ["AWS_REGION"])
if first == 0:
    kinesis.create_stream(StreamName="orders", ShardCount=3)
    kinesis.get_waiter("stream_exists").wait(StreamName="orders", WaiterConfig={"Delay": 1})

for start in range(first, first + count, 100):
    texts = [f"key-{n % 17} {n} é" for n in range(start, min(start + 100, first + count))]
    records = [{"PartitionKey": text.split()[0], "Data": text.encode()} for text in texts]
    assert not kinesis.put_records(StreamName="orders", Records=records)["FailedRecordCount"]
    print(*texts, sep="\n")
