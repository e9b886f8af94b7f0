"""A handler on the real amazon_kclpy package. It notes what it is given in $OUT, checkpoints
after each batch, and dies once at the record that $CRASH_AT names, or raises if $RAISE is set."""

import os
from pathlib import Path

from amazon_kclpy import kcl
from amazon_kclpy.v3 import processor

OUT = Path(os.environ["OUT"])


def note(line):
    with OUT.open("a") as out:
        out.write(line + "\n")


class Handler(processor.RecordProcessorBase):
    def initialize(self, start):
        self.shard = start.shard_id

    def process_records(self, batch):
        for record in batch.records:
            data = record.binary_data.decode()
            if data == os.environ["CRASH_AT"] and "crash" not in OUT.read_text():
                note("crash")
                if "RAISE" in os.environ:
                    raise KeyError("amount")
                os._exit(3)
            note(data)
        last = batch.records[-1]
        batch.checkpointer.checkpoint(last.sequence_number, last.sub_sequence_number)

    def shard_ended(self, end):
        note(f"ended {self.shard}")
        end.checkpointer.checkpoint()

    def shutdown_requested(self, shutdown):
        note(f"shutdown {self.shard}")
        shutdown.checkpointer.checkpoint()

    def lease_lost(self, lost):
        pass


kcl.KCLProcess(Handler()).run()
