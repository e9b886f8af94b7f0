//! Taking a reply's body from the SDK, to decode it here.

use std::sync::Arc;

use aws_sdk_kinesis::config::interceptors::BeforeDeserializationInterceptorContextMut;
use aws_sdk_kinesis::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_kinesis::error::BoxError;
use aws_smithy_types::DateTime;
use aws_smithy_types::body::SdkBody;
use aws_smithy_types::date_time::Format;
use fanlog_storage::Timestamp;
use parking_lot::Mutex;

use crate::Result;

/// Takes from a successful response what the SDK would hide or decode.
#[derive(Clone, Debug)]
pub(super) struct Tap {
    /// If the body is to be taken, what the SDK gets in its place.
    stand_in: Option<&'static str>,
    tapped: Arc<Mutex<Tapped>>,
}

#[derive(Debug, Default)]
pub(super) struct Tapped {
    pub body: Option<SdkBody>,
    pub date: Option<Timestamp>,
}

impl Tap {
    pub fn new(stand_in: Option<&'static str>) -> Self {
        Self { stand_in, tapped: Arc::default() }
    }

    pub fn take(&self) -> Tapped {
        std::mem::take(&mut self.tapped.lock())
    }
}

impl Intercept for Tap {
    fn name(&self) -> &'static str {
        "fanlog"
    }

    fn modify_before_deserialization(
        &self,
        context: &mut BeforeDeserializationInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let response = context.response_mut();
        if response.status().is_success() {
            let date = response.headers().get("date");
            let date = date.and_then(|date| DateTime::from_str(date, Format::HttpDate).ok());
            let body = self.stand_in.map(|it| std::mem::replace(response.body_mut(), it.into()));
            *self.tapped.lock() = Tapped { body, date: date.map(timestamp) };
        }
        Ok(())
    }
}

pub(super) fn timestamp(time: DateTime) -> Timestamp {
    // The SDK reads fractional seconds as a float, so rounding gives back the milliseconds.
    ((time.as_secs_f64() * 1000.0).round() as u64).into()
}
