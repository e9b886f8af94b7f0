"""A function on Powertools that totals each tumbling window, and adds the result to `totals`.

It has a logger, metrics, and a scratch file with a fixed name. While the file `hold` exists, it
waits at the record `hold`.
"""

import json
import time
from pathlib import Path

from aws_lambda_powertools import Logger, Metrics
from aws_lambda_powertools.utilities.data_classes import KinesisStreamEvent, event_source

logger = Logger(service="billing")
metrics = Metrics(namespace="shop", service="billing")
SCRATCH = Path("/tmp/fanlog-test-batch.csv")


@logger.inject_lambda_context
@metrics.log_metrics
@event_source(data_class=KinesisStreamEvent)
def handler(event, context):
    seen = event["state"].get("seen", [])
    if event["isFinalInvokeForWindow"]:
        with open("totals", "a") as totals:
            totals.write(json.dumps(seen) + "\n")
        return None
    SCRATCH.write_text("\n".join(record.kinesis.data_as_text() for record in event.records))
    time.sleep(0.01)
    texts = SCRATCH.read_text().split("\n")
    while "hold" in texts and Path("hold").exists():
        Path("holding").touch()
        time.sleep(0.02)
    logger.info("totalled", extra={"padding": "." * 5000})
    metrics.add_metric(name="Records", unit="Count", value=len(texts))
    return {"state": {"seen": seen + texts}}
