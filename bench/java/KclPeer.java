import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.sun.management.OperatingSystemMXBean;
import java.io.BufferedReader;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.io.PrintStream;
import java.lang.management.ManagementFactory;
import java.net.URI;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Phaser;
import java.util.concurrent.SynchronousQueue;
import java.util.stream.LongStream;
import software.amazon.awssdk.auth.credentials.AwsBasicCredentials;
import software.amazon.awssdk.auth.credentials.StaticCredentialsProvider;
import software.amazon.awssdk.awscore.client.builder.AwsClientBuilder;
import software.amazon.awssdk.regions.Region;
import software.amazon.awssdk.services.cloudwatch.CloudWatchAsyncClient;
import software.amazon.awssdk.services.dynamodb.DynamoDbAsyncClient;
import software.amazon.awssdk.services.kinesis.KinesisAsyncClient;
import software.amazon.awssdk.services.kinesis.model.Shard;
import software.amazon.kinesis.common.ConfigsBuilder;
import software.amazon.kinesis.common.HashKeyRangeForLease;
import software.amazon.kinesis.common.KinesisClientUtil;
import software.amazon.kinesis.coordinator.Scheduler;
import software.amazon.kinesis.leases.Lease;
import software.amazon.kinesis.leases.LeaseManagementConfig;
import software.amazon.kinesis.leases.LeaseRefresher;
import software.amazon.kinesis.leases.dynamodb.DynamoDBLeaseSerializer;
import software.amazon.kinesis.lifecycle.events.InitializationInput;
import software.amazon.kinesis.lifecycle.events.LeaseLostInput;
import software.amazon.kinesis.lifecycle.events.ProcessRecordsInput;
import software.amazon.kinesis.lifecycle.events.ShardEndedInput;
import software.amazon.kinesis.lifecycle.events.ShutdownRequestedInput;
import software.amazon.kinesis.metrics.MetricsLevel;
import software.amazon.kinesis.metrics.NullMetricsFactory;
import software.amazon.kinesis.processor.ShardRecordProcessor;
import software.amazon.kinesis.retrieval.KinesisClientRecord;
import software.amazon.kinesis.retrieval.fanout.FanOutConfig;
import software.amazon.kinesis.retrieval.kpl.ExtendedSequenceNumber;

/**
 * A KCL worker that checks and times its records, stores nothing and never checkpoints.
 *
 * <p>The arguments are Kinesis's URL, its authority's certificate and DynamoDB's URL. Each line of
 * input is a load, which a new worker reads. The JVM stays, and so stays warm.
 */
public final class KclPeer {
    private static final String STREAM = "bench";
    private static final String WORKER = "worker";
    private static final int KEYS = 1000;
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final PrintStream PARENT = System.out;

    private KclPeer() {}

    public static void main(String[] args) throws Exception {
        // KCL's logger writes to standard output.
        System.setOut(System.err);
        trust(Path.of(args[1]));
        SynchronousQueue<String> loads = new SynchronousQueue<>();
        new Thread(() -> listen(loads)).start();
        for (int turn = 0; ; turn++) {
            Tally tally = new Tally(JSON.readTree(loads.take()));
            try {
                String application = ProcessHandle.current().pid() + "-" + turn;
                read(URI.create(args[0]), URI.create(args[2]), application, tally);
                reply("Ok", tally.done.join());
            } catch (Exception error) {
                reply("Err", error.toString());
            }
        }
    }

    /** Ends the process once the parent has gone, whatever the worker is doing. */
    private static void listen(SynchronousQueue<String> loads) {
        try (var in = new BufferedReader(new InputStreamReader(System.in, UTF_8))) {
            for (String line = in.readLine(); line != null; line = in.readLine()) {
                loads.put(line);
            }
        } catch (Exception error) {
            error.printStackTrace();
        }
        Runtime.getRuntime().halt(0);
    }

    private static void reply(String kind, Object value) throws Exception {
        PARENT.println(JSON.writeValueAsString(Map.of(kind, value)));
    }

    private static void trust(Path pem) throws Exception {
        KeyStore store = KeyStore.getInstance("JKS");
        store.load(null, null);
        Path file = Path.of(pem + ".jks");
        try (InputStream in = Files.newInputStream(pem);
                OutputStream out = Files.newOutputStream(file)) {
            var certificate = CertificateFactory.getInstance("X.509").generateCertificate(in);
            store.setCertificateEntry("simulator", certificate);
            store.store(out, new char[0]);
        }
        System.setProperty("javax.net.ssl.trustStore", file.toString());
    }

    private static <B extends AwsClientBuilder<B, ?>> B at(URI endpoint, B builder) {
        var credentials = AwsBasicCredentials.create("bench", "bench");
        return builder.endpointOverride(endpoint)
                .region(Region.US_EAST_1)
                .credentialsProvider(StaticCredentialsProvider.create(credentials));
    }

    private static void read(URI kinesisUrl, URI dynamoUrl, String application, Tally tally)
            throws Exception {
        var builder = at(kinesisUrl, KinesisAsyncClient.builder());
        try (var kinesis = KinesisClientUtil.createKinesisAsyncClient(builder);
                var dynamo = at(dynamoUrl, DynamoDbAsyncClient.builder()).build();
                var cloudWatch = at(dynamoUrl, CloudWatchAsyncClient.builder()).build()) {
            var configs = new ConfigsBuilder(
                    STREAM, application, kinesis, dynamo, cloudWatch, WORKER, () -> tally);
            // A busy machine must not cost the worker its leases.
            var leases = configs.leaseManagementConfig().failoverTimeMillis(60_000);
            // Worker metrics would probe the EC2 metadata address.
            leases.workerUtilizationAwareAssignmentConfig().disableWorkerMetrics(true);
            grantLeases(kinesis, leases);
            var fanOut = new FanOutConfig(kinesis).streamName(STREAM).applicationName(application);
            fanOut.retryBackoffMillis(50);
            Scheduler scheduler = new Scheduler(
                    configs.checkpointConfig(),
                    configs.coordinatorConfig().shardConsumerDispatchPollIntervalMillis(100),
                    leases,
                    configs.lifecycleConfig(),
                    configs.metricsConfig()
                            .metricsLevel(MetricsLevel.NONE)
                            .metricsFactory(new NullMetricsFactory()),
                    configs.processorConfig(),
                    configs.retrievalConfig().retrievalSpecificConfig(fanOut));
            Thread worker = new Thread(scheduler);
            worker.start();
            try {
                tally.started.awaitAdvance(0);
                if (tally.live > 0) {
                    reply("Ok", "ready");
                }
                tally.done.join();
            } finally {
                scheduler.shutdown();
                worker.join();
            }
        }
    }

    /** The worker finds its leases as after a restart, so it has no new table to wait for. */
    private static void grantLeases(KinesisAsyncClient kinesis, LeaseManagementConfig config)
            throws Exception {
        var factory = config.leaseManagementFactory(new DynamoDBLeaseSerializer(), false);
        LeaseRefresher table = factory.createLeaseRefresher();
        table.createLeaseTableIfNotExists();
        for (Shard shard : kinesis.listShards(it -> it.streamName(STREAM)).join().shards()) {
            Lease lease = new Lease();
            lease.leaseKey(shard.shardId());
            lease.leaseOwner(WORKER);
            lease.checkpoint(ExtendedSequenceNumber.TRIM_HORIZON);
            lease.hashKeyRange(HashKeyRangeForLease.fromHashKeyRange(shard.hashKeyRange()));
            table.createLeaseIfNotExists(lease);
        }
    }

    /** The same checks and the same window as the other peers' tally, in `src/tally.rs`. */
    private static final class Tally implements ShardRecordProcessor {
        final Phaser started;
        final CompletableFuture<Map<String, Object>> done = new CompletableFuture<>();
        final long live;
        private final long size;
        private final long total;
        private final long timedFrom;
        private final long[] next = LongStream.range(0, KEYS).toArray();
        private final List<Long> latencies = new ArrayList<>();
        private long received;
        private long[] begun;

        Tally(JsonNode load) {
            live = load.get("live").asLong();
            size = load.get("size").asLong();
            total = load.get("backlog").asLong() + live;
            timedFrom = live > 0 ? total - live + live / 10 : Long.MAX_VALUE;
            started = new Phaser(load.get("shards").asInt()) {
                @Override
                protected boolean onAdvance(int phase, int parties) {
                    begun = usage();
                    return true;
                }
            };
        }

        private static long[] usage() {
            var system = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);
            return new long[] {System.nanoTime(), system.getProcessCpuTime()};
        }

        /** No shard is read until all can be, which keeps start-up out of the figures. */
        @Override
        public void initialize(InitializationInput input) {
            started.arriveAndAwaitAdvance();
        }

        @Override
        public void processRecords(ProcessRecordsInput input) {
            // On Linux this is the monotonic clock that the sender reads.
            note(input.records(), System.nanoTime());
        }

        private synchronized void note(List<KinesisClientRecord> records, long now) {
            for (KinesisClientRecord record : records) {
                ByteBuffer data = record.data().slice().order(ByteOrder.LITTLE_ENDIAN);
                if (data.limit() != size || data.getLong(0) != ~data.getLong(data.limit() - 8)) {
                    fail("a record is not as it was sent");
                    return;
                }
                long number = data.getLong(0);
                int key = Math.floorMod(number, KEYS);
                if (number != next[key] || number >= total) {
                    fail("record " + number + " came in place of " + next[key]);
                    return;
                }
                next[key] += KEYS;
                received++;
                if (number >= timedFrom) {
                    begun = latencies.isEmpty() ? usage() : begun;
                    latencies.add(now - data.getLong(8));
                }
            }
            if (received == total) {
                long[] ended = usage();
                long wall = ended[0] - begun[0];
                long cpu = ended[1] - begun[1];
                done.complete(Map.of("wall", wall, "cpu", cpu, "latencies", latencies));
            }
        }

        private void fail(String reason) {
            done.completeExceptionally(new IllegalStateException(reason));
        }

        @Override
        public void leaseLost(LeaseLostInput input) {
            fail("the worker lost a lease");
        }

        @Override
        public void shardEnded(ShardEndedInput input) {
            fail("a shard ended");
        }

        @Override
        public void shutdownRequested(ShutdownRequestedInput input) {}
    }
}
