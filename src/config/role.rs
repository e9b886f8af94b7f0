//! Whose credentials a processor's function, destination and children are served with.

use fanlog_storage::CursorName;

use crate::aws::AwsSettings;
use crate::aws::identity::{Identity, Role, Source};
use crate::secret::Secret;

/// STS takes no longer name for a session.
const MAX_SESSION_NAME: usize = 64;

#[derive(Clone, Debug)]
pub(crate) enum ProcessorRole {
    /// Those that the stream is read with.
    Stream,
    /// fanlog's own, before it assumes any role.
    Own,
    /// One that fanlog's own credentials assume. Only this kind is served to children.
    Assumed(Role),
}

impl ProcessorRole {
    /// From the table's `role_arn` and `external_id`.
    pub(super) fn new(
        processor: &CursorName,
        arn: Option<&str>,
        external_id: Option<Secret>,
    ) -> Result<Self, String> {
        match arn.map(str::trim) {
            None => Ok(Self::Stream),
            Some(arn) if arn.eq_ignore_ascii_case("none") => Ok(Self::Own),
            Some(arn) => {
                // CloudTrail then says which processor has made a call.
                let session =
                    format!("fanlog-{processor}").chars().take(MAX_SESSION_NAME).collect();
                Ok(Self::Assumed(Role { session: Some(session), external_id, ..Role::new(arn)? }))
            }
        }
    }

    pub fn assumed(&self) -> Option<&Role> {
        match self {
            Self::Assumed(role) => Some(role),
            Self::Stream | Self::Own => None,
        }
    }

    /// How the processor reaches AWS, if the stream is reached with `kinesis`.
    pub fn aws(&self, kinesis: &AwsSettings) -> AwsSettings {
        let own = kinesis.identity.without_roles();
        let identity = match self {
            Self::Stream => kinesis.identity.clone(),
            Self::Own => own,
            Self::Assumed(role) => {
                Identity(vec![Source::Role(Role { by: own, ..role.clone() }.into())])
            }
        };
        AwsSettings { identity, ..kinesis.clone() }
    }
}
