// The same handler as kcl_handler.py, on the real aws-kcl package.

const fs = require("node:fs");
const kcl = require("aws-kcl");

const note = (line) => fs.appendFileSync(process.env.OUT, `${line}\n`);
const hasCrashed = () => fs.readFileSync(process.env.OUT, "utf8").includes("crash");
let shard;

kcl({
  initialize({ shardId }, done) {
    shard = shardId;
    done();
  },
  processRecords({ records, checkpointer }, done) {
    for (const record of records) {
      const data = Buffer.from(record.data, "base64").toString();
      if (data === process.env.CRASH_AT && !hasCrashed()) {
        note("crash");
        throw new Error("a bad record");
      }
      note(data);
    }
    checkpointer.checkpoint(() => done());
  },
  shardEnded({ checkpointer }, done) {
    note(`ended ${shard}`);
    checkpointer.checkpoint(() => done());
  },
  shutdownRequested({ checkpointer }, done) {
    note(`shutdown ${shard}`);
    checkpointer.checkpoint(() => done());
  },
  leaseLost(_, done) {
    done();
  },
}).run();
