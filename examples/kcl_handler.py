"""An ordinary amazon_kclpy handler, which fanlog runs without a JVM; see fanlog.toml."""

import sys

from amazon_kclpy import kcl, messages
from amazon_kclpy.v3 import processor


class Indexer(processor.RecordProcessorBase):
    def initialize(self, start: messages.InitializeInput) -> None:
        print(f"starting {start.shard_id} after {start.sequence_number}", file=sys.stderr)

    def process_records(self, batch: messages.ProcessRecordsInput) -> None:
        for record in batch.records:
            print(f"indexed {record.partition_key}: {record.binary_data!r}", file=sys.stderr)
        batch.checkpointer.checkpoint()

    def shard_ended(self, end: messages.ShardEndedInput) -> None:
        end.checkpointer.checkpoint()

    def shutdown_requested(self, shutdown: messages.ShutdownRequestedInput) -> None:
        shutdown.checkpointer.checkpoint()

    def lease_lost(self, lost: messages.LeaseLostInput) -> None:
        pass


if __name__ == "__main__":
    kcl.KCLProcess(Indexer()).run()
