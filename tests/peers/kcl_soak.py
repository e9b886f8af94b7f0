"""A handler on amazon_kclpy that appends each record's key and count to `handled`, checkpoints
after each batch, and now and then dies before one."""

import os
import random

from amazon_kclpy import kcl
from amazon_kclpy.v3 import processor

OUT = os.open("handled", os.O_WRONLY | os.O_APPEND)


class Handler(processor.RecordProcessorBase):
    def initialize(self, start):
        pass

    def process_records(self, batch):
        if random.random() < 0.005:
            os._exit(3)
        # One write, so that the lines of several children do not mix.
        os.write(OUT, b"".join(it.binary_data.rstrip(b".") + b"\n" for it in batch.records))
        last = batch.records[-1]
        batch.checkpointer.checkpoint(last.sequence_number, last.sub_sequence_number)

    def shard_ended(self, end):
        end.checkpointer.checkpoint()

    def shutdown_requested(self, shutdown):
        shutdown.checkpointer.checkpoint()

    def lease_lost(self, lost):
        pass


kcl.KCLProcess(Handler()).run()
