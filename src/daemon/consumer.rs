//! Setting a consumer up as the configuration says.

use crate::config::{Config, Settings, credentials};
use crate::outcome::Outcome;
use crate::{Consumer, ConsumerBuilder};

/// Tells the cursor table where new cursors start, and which are processors'.
pub(super) fn note_cursors(consumer: &Consumer, config: &Config) {
    consumer.registry().table.configure(&config.starts(), &config.processor_names());
}

pub(crate) fn builder(settings: Settings) -> Outcome<ConsumerBuilder> {
    type Builder = ConsumerBuilder;
    fn set<T>(builder: Builder, value: Option<T>, set: fn(Builder, T) -> Builder) -> Builder {
        value.into_iter().fold(builder, set)
    }
    settings.consumer()?;
    let (kinesis, dynamo) = (credentials::kinesis(&settings)?, credentials::dynamo(&settings)?);
    let data_dir = settings.stream.data_dir.ok_or("say where to keep the log with --data-dir")?;
    let mut builder = Builder::new(settings.stream.name, data_dir);
    (builder.aws, builder.leases.aws) = (kinesis, dynamo);
    builder = set(builder, settings.stream.poll_interval.map(|it| it.0), Builder::poll_interval);
    builder = set(builder, settings.stream.from.map(|it| it.0), Builder::start_from);
    builder = set(builder, settings.stream.mode.map(|it| it.0), Builder::mode);
    builder = set(builder, settings.stream.consumer_name, Builder::consumer_name);
    builder = set(builder, settings.stream.consumer_arn, Builder::consumer_arn);
    builder = set(builder, settings.stream.renew_after.map(|it| it.0), Builder::renew_after);
    builder =
        set(builder, settings.stream.silence_timeout.map(|it| it.0), Builder::silence_timeout);
    builder = set(builder, settings.host.max_memory.map(|it| it.0), Builder::max_memory);
    builder = set(builder, settings.host.max_disk.map(|it| it.0), Builder::max_disk);
    builder = set(builder, settings.stream.lease_table, Builder::lease_table);
    builder = set(builder, settings.stream.lease_kms_key, Builder::lease_kms_key);
    builder = set(builder, settings.stream.encrypted_volume, Builder::encrypted_volume);
    builder = set(builder, settings.stream.lease_time.map(|it| it.0), Builder::lease_time);
    Ok(set(builder, settings.stream.max_age.map(|it| it.0), Builder::max_age))
}
