//! Where Kinesis and DynamoDB are, and with whose credentials each is called.

use super::settings::{Settings, StreamSettings};
use crate::aws::AwsSettings;
use crate::aws::identity::{Identity, Role, Source};
use crate::outcome::Outcome;
use crate::secret::Secret;

pub(crate) fn kinesis(settings: &Settings) -> Outcome<AwsSettings> {
    let StreamSettings { profile, role_arn, external_id, .. } = &settings.stream;
    let given = identity("", profile.as_ref(), role_arn.as_ref(), external_id.as_ref())?;
    let identity = over(given, role_arn.is_some(), settings.identity.as_ref());
    Ok(AwsSettings {
        region: settings.stream.region.clone(),
        endpoint_url: settings.stream.endpoint_url.clone(),
        identity: identity.unwrap_or_default(),
        ..AwsSettings::default()
    })
}

/// As in KCL, DynamoDB has Kinesis's credentials unless it is given others.
pub(crate) fn dynamo(settings: &Settings) -> Outcome<AwsSettings> {
    let StreamSettings { lease_role_arn: role, lease_external_id: id, .. } = &settings.stream;
    let profile = settings
        .stream
        .lease_profile
        .as_ref()
        .or(role.as_ref().and(settings.stream.profile.as_ref()));
    let given = identity("lease-", profile, role.as_ref(), id.as_ref())?;
    let of_file = settings.lease_identity.as_ref();
    let by = settings
        .stream
        .profile
        .as_ref()
        .map(|it| Identity(vec![Source::Profile(Some(it.clone()))]));
    let identity = match given {
        None if of_file.is_some_and(has_role) => over(by, false, of_file),
        given => over(given, role.is_some(), of_file),
    };
    Ok(AwsSettings {
        region: settings.stream.lease_region.clone(),
        endpoint_url: settings.stream.lease_endpoint_url.clone(),
        identity: identity.unwrap_or(kinesis(settings)?.identity),
        ..AwsSettings::default()
    })
}

fn has_role(identity: &Identity) -> bool {
    identity.role_arn().is_some()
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
    external_id: Option<&Secret>,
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
        let settings = Settings {
            stream: StreamSettings { profile: Some("dev".into()), ..Default::default() },
            identity: Some(role("stream", Identity::default())),
            lease_identity: Some(role("table", Identity::default())),
            ..Settings::default()
        };
        let dev = Identity(vec![Source::Profile(Some("dev".into()))]);
        assert_eq!(kinesis(&settings).unwrap().identity, role("stream", dev.clone()));
        assert_eq!(dynamo(&settings).unwrap().identity, role("table", dev));
    }
}
