"""A function on Powertools' batch processor and its model, which adds each record to `done`.

A record that says so fails, hangs or ends the process. The file `broken` fails the import.
"""

import os
import time
from pathlib import Path

from aws_lambda_powertools.utilities.batch import (
    BatchProcessor,
    EventType,
    process_partial_response,
)
from aws_lambda_powertools.utilities.parser.models import KinesisDataStreamRecord

if Path("broken").exists():
    raise ImportError("no module named billing")
with open("children", "a") as children:
    print(os.getpid(), os.environ["AWS_LAMBDA_RUNTIME_API"], file=children)

processor = BatchProcessor(EventType.KinesisDataStreams, model=KinesisDataStreamRecord)


def handle_record(record):
    text = record.kinesis.data.decode()
    if text == "poison":
        raise ValueError("cannot stomach it")
    if text == "hang":
        time.sleep(600)
    if text == "crash":
        os._exit(3)
    while text.startswith("wait") and not Path("go").exists():
        time.sleep(0.02)
    with open("done", "a") as done:
        done.write(text + "\n")


def handler(event, context):
    assert context.function_name == "p"
    assert context.get_remaining_time_in_millis() > 0
    response = process_partial_response(event, handle_record, processor, context)
    # Without failures, a function may return anything.
    return response if response["batchItemFailures"] else {"errorMessage": "none", "n": 1}
