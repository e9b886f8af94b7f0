//! The keys that are not honoured: which of them do no harm, and which are refused.
//!
//! The lists follow the configuration classes of KCL 3.5's MultiLang daemon, and KCL 1's names.

use super::file::{Entry, Properties};
use crate::outcome::Outcome;
use crate::text;

/// These tune KCL's own leases, threads, retries and metrics, none of which exist here.
const HARMLESS: &str = "processingLanguage workerId workerIdentifier userAgent maxActiveThreads \
    leaseAssignmentIntervalMillis enablePriorityLeaseAssignment leaseTablePitrEnabled \
    leaseTableDeletionProtectionEnabled leaseTableScanTotalSegments billingMode \
    shardSyncIntervalMillis cleanupLeasesUponShardCompletion ignoreUnexpectedChildShards \
    maxLeasesForWorker maxLeasesToStealAtOneTime maxLeaseRenewalThreads \
    initialLeaseTableReadCapacity initialLeaseTableWriteCapacity listShardsBackoffTimeInMillis \
    maxListShardsRetryAttempts parentShardPollIntervalMillis shardPrioritization \
    shardPrioritizationStrategy skipShardSyncAtWorkerInitializationIfLeasesExist \
    skipShardSyncAtStartupIfLeasesExist schedulerInitializationBackoffTimeMillis \
    clientVersionConfig migrateAllEntitiesToLeaseTable tableMigrationCompleteBakeTimeSeconds \
    taskBackoffTimeMillis logWarningForTaskAfterMillis validateSequenceNumberBeforeCheckpointing \
    gracefulLeaseHandoffTimeoutMillis isGracefulLeaseHandoffEnabled disableWorkerMetrics \
    inMemoryWorkerMetricsCaptureFrequencyMillis noOfPersistedMetricsPerWorkerMetrics \
    staleWorkerMetricsEntryCleanupDuration maxThroughputPerHostKBps dampeningPercentage \
    reBalanceThresholdPercentage allowThroughputOvershoot varianceBalancingFrequency \
    fanoutConfig.maxDescribeStreamSummaryRetries fanoutConfig.maxDescribeStreamConsumerRetries \
    fanoutConfig.registerStreamConsumerRetries fanoutConfig.retryBackoffMillis";

/// Every key that starts with one of these is harmless too.
const HARMLESS_GROUPS: &str = "metrics workerMetric coordinatorState cloudWatch \
    AwsCredentialsProviderCloudWatch gracefulLeaseHandoffConfigBean. \
    workerUtilizationAwareAssignmentConfigBean.";

/// KCL passes any key that starts with one of these to a client, or to its way of reading.
const DECISIVE_GROUPS: &str = "kinesisClient dynamoDbClient kinesisCredentialsProvider \
    dynamoDBCredentialsProvider AwsCredentialsProvider fanoutConfig pollingConfig";

/// A key that is almost one of these is more likely a slip than a key of the application's own.
const DECISIVE: &str = "streamName streamArn regionName kinesisEndpoint dynamoDBEndpoint tableName \
    AwsCredentialsProvider AwsCredentialsProviderDynamoDB retrievalMode initialPositionInStream \
    initialPositionInStreamExtended timestampAtInitialPositionInStream fanoutConfig.consumerArn \
    fanoutConfig.consumerName maxRecords idleTimeBetweenReadsInMillis";

fn starts_with_any(key: &str, groups: &str) -> bool {
    groups.split(' ').any(|group| key.to_lowercase().starts_with(&group.to_lowercase()))
}

fn is_harmless(key: &str) -> bool {
    HARMLESS.split(' ').any(|it| it.eq_ignore_ascii_case(key))
        || starts_with_any(key, HARMLESS_GROUPS)
}

fn is_slip_for(key: &str, meant: &str) -> bool {
    strsim::osa_distance(&key.to_lowercase(), &meant.to_lowercase()) <= 2
}

/// Judges the keys that nothing has taken. KCL passes over one that it does not know, so a file can
/// hold its application's own settings too.
pub(super) fn evaluate_rest(file: &Properties<'_>) -> Outcome {
    for Entry { key, .. } in file.rest().filter(|it| !is_harmless(&it.key)) {
        if let Some(meant) = DECISIVE.split(' ').find(|meant| is_slip_for(key, meant)) {
            return Err(file.about(key, format_args!("no such key; did you mean {meant}?")).into());
        }
        if starts_with_any(key, DECISIVE_GROUPS) {
            let why = "it is not supported, and could decide what is read; take it out";
            return Err(file.about(key, why).into());
        }
        let hint = text::suggestion(key, &file.known);
        tracing::warn!("{}", file.about(key, format_args!("it is ignored, as by KCL{hint}")));
    }
    let harmless = file.rest().filter(|it| is_harmless(&it.key));
    let harmless: Vec<_> = harmless.map(|it| text::printable(&it.key)).collect();
    if !harmless.is_empty() {
        tracing::info!("these properties have no meaning here: {}", harmless.join(", "));
    }
    Ok(())
}
