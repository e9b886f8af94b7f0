// Subscribes to every shard of the stream `orders` with the JavaScript SDK, parents first, and prints
// the start of each record. It tries again after any fault that is not the caller's.

const sdk = require("@aws-sdk/client-kinesis");

const kinesis = new sdk.Kinesis({});
const reads = new Map();

async function read(ConsumerARN, ShardId, parents) {
  await Promise.all(parents.map((id) => reads.get(id)));
  let StartingPosition = { Type: "AT_TIMESTAMP", Timestamp: new Date(1000) };
  for (;;) {
    try {
      const reply = await kinesis.subscribeToShard({ ConsumerARN, ShardId, StartingPosition });
      for await (const { SubscribeToShardEvent: event } of reply.EventStream) {
        for (const { Data } of event.Records) {
          const text = Buffer.from(Data).subarray(0, 99).toString().split(".")[0];
          console.log(Data[0] === 0xf3 ? "aggregate" : text);
        }
        const SequenceNumber = event.ContinuationSequenceNumber;
        if (!SequenceNumber) {
          return await discover(ConsumerARN);
        }
        StartingPosition = { Type: "AFTER_SEQUENCE_NUMBER", SequenceNumber };
      }
    } catch (error) {
      if (error.$fault === "client") throw error;
    }
    await new Promise((resolve) => setTimeout(resolve, 100));
  }
}

async function discover(consumer) {
  const { Shards } = await kinesis.listShards({ StreamName: "orders" });
  for (const shard of Shards.filter((it) => !reads.has(it.ShardId))) {
    const parents = [shard.ParentShardId, shard.AdjacentParentShardId];
    reads.set(shard.ShardId, read(consumer, shard.ShardId, parents));
  }
}

async function main() {
  const stream = await kinesis.describeStreamSummary({ StreamName: "orders" });
  const { StreamARN } = stream.StreamDescriptionSummary;
  const { Consumer } = await kinesis.registerStreamConsumer({ StreamARN, ConsumerName: "js" });
  await discover(Consumer.ConsumerARN);
}

main();
