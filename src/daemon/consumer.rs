//! Setting a consumer up as the configuration says.

use crate::config::{Config, Settings, StreamConfig, credentials};
use crate::host::HostLimits;
use crate::outcome::Outcome;
use crate::{Consumer, ConsumerBuilder, Host};

const NO_DIRECTORY: &str =
    "say where to keep the log with --data-dir, or with data_dir above the file's first [table]";

fn limits(settings: &Settings) -> HostLimits {
    let [max_memory, max_disk] =
        [settings.host.max_memory, settings.host.max_disk].map(|size| size.map(|it| it.0));
    HostLimits { max_memory, max_disk }
}

/// The host of all the configuration's streams.
pub(crate) fn host(config: &Config) -> Outcome<Host> {
    let (limits, streams) = (limits(&config.settings), config.tables.names().len());
    limits.check()?;
    // Its segments leave room for the streams that reloads add.
    let host = Host::new(limits, if streams == 0 { 1 } else { (2 * streams).max(4) });
    host.check_room(streams)?;
    Ok(host)
}

/// Fails for any stream's setting that no start could work with.
pub(super) fn check_settings(config: &Config) -> Outcome {
    for stream in config.streams() {
        let mut settings = stream.settings.clone();
        settings.stream.data_dir =
            Some(config.settings.stream.data_dir.clone().ok_or(NO_DIRECTORY)?);
        match builder(settings).and_then(|builder| Ok(builder.check()?)) {
            Err(error) if stream.name.is_some() => return Err(stream.about(error).into()),
            checked => checked?,
        }
    }
    Ok(())
}

/// Tells the cursor table where new cursors start, and which are processors'.
pub(super) fn note_cursors(consumer: &Consumer, config: &StreamConfig) {
    consumer.registry().table.configure(&config.starts(), &config.processor_names());
}

pub(crate) fn builder(settings: Settings) -> Outcome<ConsumerBuilder> {
    type Builder = ConsumerBuilder;
    fn set<T>(builder: Builder, value: Option<T>, set: fn(Builder, T) -> Builder) -> Builder {
        value.into_iter().fold(builder, set)
    }
    settings.consumer()?;
    let limits = limits(&settings);
    let (kinesis, dynamo) = (credentials::kinesis(&settings)?, credentials::dynamo(&settings)?);
    let data_dir = settings.stream.data_dir.ok_or(NO_DIRECTORY)?;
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
    builder.limits = limits;
    builder = set(builder, settings.stream.lease_table, Builder::lease_table);
    builder = set(builder, settings.stream.lease_kms_key, Builder::lease_kms_key);
    builder = set(builder, settings.stream.encrypted_volume, Builder::encrypted_volume);
    builder = set(builder, settings.stream.lease_time.map(|it| it.0), Builder::lease_time);
    Ok(set(builder, settings.stream.max_age.map(|it| it.0), Builder::max_age))
}
