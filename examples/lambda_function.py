"""A Lambda function with Powertools' batch processor. Nothing in it is particular to fanlog.

[processor.totals]
lambda = ["python3", "-m", "awslambdaric", "lambda_function.handler"]
"""

from aws_lambda_powertools.utilities.batch import (
    BatchProcessor,
    EventType,
    process_partial_response,
)
from aws_lambda_powertools.utilities.batch.types import PartialItemFailureResponse
from aws_lambda_powertools.utilities.data_classes.kinesis_stream_event import KinesisStreamRecord
from aws_lambda_powertools.utilities.typing import LambdaContext

processor = BatchProcessor(event_type=EventType.KinesisDataStreams)


def handle_record(record: KinesisStreamRecord) -> None:
    print(record.kinesis.partition_key, record.kinesis.data_as_text())


def handler(event: dict[str, object], context: LambdaContext) -> PartialItemFailureResponse:
    return process_partial_response(event, handle_record, processor, context)
