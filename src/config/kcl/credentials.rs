//! The value of `AwsCredentialsProvider`: Java classes between commas, each with its arguments
//! after bars.

use std::str::FromStr;

use crate::aws::identity::{Identity, Role, Source};

pub(super) struct Providers(pub Identity);

impl FromStr for Providers {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let providers = text.split(',').filter(|it| !it.trim().is_empty());
        Ok(Self(Identity(providers.map(source).collect::<Result<_, _>>()?)))
    }
}

fn source(provider: &str) -> Result<Source, String> {
    let mut parts = provider.split('|').map(str::trim);
    let (class, arguments) = (parts.next().unwrap_or_default(), Vec::from_iter(parts));
    // Both of AWS's Java SDKs, and KCL's own wrappers, have classes of nearly the same names.
    let (package, name) = class.rsplit_once('.').unwrap_or(("com.amazonaws", class));
    let is_aws = ["com.amazonaws", "software.amazon."].iter().any(|it| package.starts_with(it));
    let name = name.to_lowercase().replace("credentialsprovider", "");
    Ok(match (name.trim_start_matches("kcl"), &arguments[..]) {
        _ if !is_aws => return Err(unknown(class)),
        ("default" | "defaultawschain", []) => Source::Standard,
        ("environmentvariable", []) => Source::Environment,
        ("profile", [] | [_]) => Source::Profile(arguments.first().map(|&name| name.into())),
        ("webidentitytoken" | "webidentitytokenfile", []) => Source::WebIdentity,
        ("container", []) => Source::Container,
        ("instanceprofile", []) => Source::Instance,
        ("stsassumerole" | "stsassumerolesession", [arn, session, more @ ..]) => {
            let role = Role { session: Some(session.to_string()), ..Role::new(arn)? };
            Source::Role(more.iter().try_fold(role, |role, it| with(role, it))?.into())
        }
        ("stsassumerole" | "stsassumerolesession", _) => {
            return Err(format!("write {class}|ROLE_ARN|SESSION_NAME"));
        }
        _ => return Err(unknown(class)),
    })
}

fn unknown(class: &str) -> String {
    format!("{class} is not supported as written; take it out, and use --profile or --role-arn")
}

fn with(role: Role, argument: &str) -> Result<Role, String> {
    let (key, value) = argument.split_once('=').unwrap_or_default();
    Ok(match (key, value.split_once('^')) {
        ("externalId", _) => Role { external_id: Some(value.to_owned().into()), ..role },
        ("endpointRegion", _) => Role { sts_region: Some(value.into()), ..role },
        ("endpoint", Some((url, region))) => {
            let url = if url.contains("://") { url.into() } else { format!("https://{url}") };
            Role { sts_url: Some(url), sts_region: Some(region.into()), ..role }
        }
        _ => {
            return Err(
                "a role takes externalId=ID, endpointRegion=REGION and endpoint=HOST^REGION".into(),
            );
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn providers_are_read_under_their_old_and_new_names_or_refused() {
        let parse = |text: &str| text.parse::<Providers>().map(|it| it.0.0);
        let chain = "com.amazonaws.auth.profile.ProfileCredentialsProvider|prod, \
            InstanceProfileCredentialsProvider,DefaultAWSCredentialsProviderChain";
        let prod = Source::Profile(Some("prod".into()));
        assert_eq!(parse(chain), Ok(vec![prod, Source::Instance, Source::Standard]));

        let arn = "arn:aws:iam::1:role/reader";
        let role = Role {
            session: Some("app".into()),
            external_id: "x".parse().ok(),
            sts_url: Some("https://sts.test".into()),
            sts_region: Some("eu-west-1".into()),
            ..Role::new(arn).unwrap()
        };
        for class in ["StsAssumeRole", "STSAssumeRoleSession", "KclStsAssumeRole"] {
            let text = format!(
                "{class}CredentialsProvider|{arn}|app|externalId=x|endpoint=sts.test^eu-west-1"
            );
            assert_eq!(parse(&text), Ok(vec![Source::Role(role.clone().into())]));
        }
        for refused in [
            "com.example.DefaultCredentialsProvider",
            "SystemPropertyCredentialsProvider",
            "DefaultCredentialsProvider,Custom",
            "StsAssumeRoleCredentialsProvider|reader|app",
            &format!("StsAssumeRoleCredentialsProvider|{arn}"),
            &format!("StsAssumeRoleCredentialsProvider|{arn}|app|externalID=x"),
        ] {
            assert!(parse(refused).is_err(), "{refused}");
        }
    }
}
