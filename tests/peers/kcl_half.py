"""A handler for the Java daemon. It notes records in $OUT and checkpoints them, up to the one that
$LAST names, and leaves all after that one in its shard alone."""

import os

from amazon_kclpy import kcl
from amazon_kclpy.v3 import processor


class Handler(processor.RecordProcessorBase):
    is_done = False

    def initialize(self, start):
        pass

    def process_records(self, batch):
        taken = []
        for record in batch.records:
            if not self.is_done:
                taken.append(record)
                self.is_done = record.binary_data.decode() == os.environ["LAST"]
        if taken:
            batch.checkpointer.checkpoint(taken[-1].sequence_number, taken[-1].sub_sequence_number)
            with open(os.environ["OUT"], "ab") as out:
                out.write(b"".join(record.binary_data + b"\n" for record in taken))

    def shard_ended(self, end):
        end.checkpointer.checkpoint()

    def shutdown_requested(self, shutdown):
        pass

    def lease_lost(self, lost):
        pass


kcl.KCLProcess(Handler()).run()
