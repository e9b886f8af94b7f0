//! Where Kinesis and DynamoDB are, and with whose credentials each is called.

use super::Outcome;
use super::config::Settings;
use crate::aws::AwsSettings;
use crate::aws::identity::{Identity, Role, Source};

/// These of `run`'s settings, for a command that takes few others.
#[derive(Clone, Debug, clap::Args)]
pub(super) struct Reach {
    /// The AWS region [default: the ARN's, or the usual AWS settings]
    #[arg(long, env = "FANLOG_REGION")]
    region: Option<String>,
    /// Kinesis's URL [default: the usual AWS settings]
    #[arg(long, env = "FANLOG_ENDPOINT_URL", value_name = "URL")]
    endpoint_url: Option<String>,
    /// The AWS profile [default: the standard chain of credentials]
    #[arg(long, env = "FANLOG_PROFILE", value_name = "NAME")]
    profile: Option<String>,
    /// A role to assume
    #[arg(long, env = "FANLOG_ROLE_ARN", value_name = "ARN")]
    role_arn: Option<String>,
    /// The external id that the role asks for
    #[arg(long, env = "FANLOG_EXTERNAL_ID", value_name = "ID")]
    external_id: Option<String>,
    /// DynamoDB's region [default: the stream's]
    #[arg(long, env = "FANLOG_LEASE_REGION", value_name = "REGION")]
    lease_region: Option<String>,
    /// DynamoDB's URL [default: the usual AWS settings]
    #[arg(long, env = "FANLOG_LEASE_ENDPOINT_URL", value_name = "URL")]
    lease_endpoint_url: Option<String>,
    /// The profile for DynamoDB [default: the credentials for Kinesis]
    #[arg(long, env = "FANLOG_LEASE_PROFILE", value_name = "NAME")]
    lease_profile: Option<String>,
    /// The role for DynamoDB, or none [default: the credentials for Kinesis]
    #[arg(long, env = "FANLOG_LEASE_ROLE_ARN", value_name = "ARN")]
    lease_role_arn: Option<String>,
    /// The external id that DynamoDB's role asks for
    #[arg(long, env = "FANLOG_LEASE_EXTERNAL_ID", value_name = "ID")]
    lease_external_id: Option<String>,
}

impl From<Reach> for Settings {
    fn from(reach: Reach) -> Self {
        let mut it = Self::default();
        Reach {
            region: it.region,
            endpoint_url: it.endpoint_url,
            profile: it.profile,
            role_arn: it.role_arn,
            external_id: it.external_id,
            lease_region: it.lease_region,
            lease_endpoint_url: it.lease_endpoint_url,
            lease_profile: it.lease_profile,
            lease_role_arn: it.lease_role_arn,
            lease_external_id: it.lease_external_id,
        } = reach;
        it
    }
}

pub(super) fn kinesis(settings: &Settings) -> Outcome<AwsSettings> {
    let Settings { profile, role_arn, external_id, .. } = settings;
    let given = identity("", profile.as_ref(), role_arn.as_ref(), external_id.as_ref())?;
    let identity = over(given, role_arn.is_some(), settings.identity.as_ref());
    Ok(AwsSettings {
        region: settings.region.clone(),
        endpoint_url: settings.endpoint_url.clone(),
        identity: identity.unwrap_or_default(),
        ..AwsSettings::default()
    })
}

/// As in KCL, DynamoDB has Kinesis's credentials unless it is given others.
pub(super) fn dynamo(settings: &Settings) -> Outcome<AwsSettings> {
    let Settings { lease_role_arn: role, lease_external_id: id, .. } = settings;
    let profile = settings.lease_profile.as_ref().or(role.as_ref().and(settings.profile.as_ref()));
    let given = identity("lease-", profile, role.as_ref(), id.as_ref())?;
    let of_file = settings.lease_identity.as_ref();
    let by = settings.profile.as_ref().map(|it| Identity(vec![Source::Profile(Some(it.clone()))]));
    let identity = match given {
        None if of_file.is_some_and(has_role) => over(by, false, of_file),
        given => over(given, role.is_some(), of_file),
    };
    Ok(AwsSettings {
        region: settings.lease_region.clone(),
        endpoint_url: settings.lease_endpoint_url.clone(),
        identity: identity.unwrap_or(kinesis(settings)?.identity),
        ..AwsSettings::default()
    })
}

fn has_role(identity: &Identity) -> bool {
    identity.0.iter().any(|it| matches!(it, Source::Role(_)))
}

/// Flags win over a properties file, but a profile alone only says who assumes the file's role.
fn over(flags: Option<Identity>, names_role: bool, file: Option<&Identity>) -> Option<Identity> {
    let (Some(by), Some(file)) = (&flags, file.filter(|it| has_role(it) && !names_role)) else {
        return flags.or(file.cloned());
    };
    let assumed = file.0.iter().filter_map(|source| match source {
        Source::Role(role) => Some(Source::Role(Role { by: by.clone(), ..*role.clone() }.into())),
        _ => None,
    });
    Some(Identity(assumed.collect()))
}

/// `None` if nothing is given. The flags' names start with `prefix`.
fn identity(
    prefix: &str,
    profile: Option<&String>,
    role: Option<&String>,
    external_id: Option<&String>,
) -> Outcome<Option<Identity>> {
    let by =
        Identity(profile.map(|name| Source::Profile(Some(name.clone()))).into_iter().collect());
    match role.filter(|role| !role.eq_ignore_ascii_case("none")) {
        Some(arn) => {
            let role = Role::new(arn).map_err(|why| format!("--{prefix}role-arn: {why}"))?;
            let role = Role { external_id: external_id.cloned(), by, ..role };
            Ok(Some(Identity(vec![Source::Role(role.into())])))
        }
        None if external_id.is_some() => {
            Err(format!("--{prefix}external-id has no meaning without --{prefix}role-arn").into())
        }
        None => Ok(profile.or(role).map(|_| by)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_assumes_the_properties_roles_and_does_not_replace_them() {
        let role = |name: &str, by| {
            let role = Role::new(&format!("arn:aws:iam::1:role/{name}")).unwrap();
            Identity(vec![Source::Role(Role { by, ..role }.into())])
        };
        let mut settings = Settings::default();
        settings.profile = Some("dev".into());
        settings.identity = Some(role("stream", Identity::default()));
        settings.lease_identity = Some(role("table", Identity::default()));
        let dev = Identity(vec![Source::Profile(Some("dev".into()))]);
        assert_eq!(kinesis(&settings).unwrap().identity, role("stream", dev.clone()));
        assert_eq!(dynamo(&settings).unwrap().identity, role("table", dev));
    }
}
