//! Whose credentials to use, where the user has chosen in place of the standard chain.

use aws_config::credential_process::CredentialProcessProvider;
use aws_config::ecs::EcsCredentialsProvider;
use aws_config::environment::EnvironmentVariableCredentialsProvider;
use aws_config::imds::credentials::ImdsCredentialsProvider;
use aws_config::meta::credentials::CredentialsProviderChain;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::web_identity_token::WebIdentityTokenCredentialsProvider;
use aws_config::{BehaviorVersion, ConfigLoader, Region, SdkConfig};
use aws_credential_types::credential_fn::provide_credentials_fn;
use aws_credential_types::provider::SharedCredentialsProvider as Provider;
use aws_credential_types::provider::error::CredentialsError;

use crate::secret::Secret;

/// The first of its sources that has credentials. With none it is the standard chain.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Identity(pub Vec<Source>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Source {
    Standard,
    Environment,
    /// `None` is the profile that `AWS_PROFILE` names, or the default one.
    Profile(Option<String>),
    WebIdentity,
    Container,
    Instance,
    Role(Box<Role>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Role {
    pub arn: String,
    pub session: Option<String>,
    pub external_id: Option<Secret>,
    pub sts_region: Option<String>,
    pub sts_url: Option<String>,
    /// Who assumes it.
    pub by: Identity,
}

impl Identity {
    /// `standard` has the standard chain, and the region and HTTP client for providers' calls.
    pub(crate) async fn provider(&self, standard: &SdkConfig) -> Option<Provider> {
        let mut chain = None::<CredentialsProviderChain>;
        for source in self.0.iter().chain(self.0.is_empty().then_some(&Source::Standard)) {
            let provider = source.provider(standard).await?;
            chain = Some(match chain {
                Some(chain) => chain.or_else("chosen", provider),
                None => CredentialsProviderChain::first_try("chosen", provider),
            });
        }
        let chosen = self.0.iter().map(Source::name).collect::<Vec<_>>().join(", or ");
        let lacking = provide_credentials_fn(move || {
            let why = format!("no credentials were found in {chosen}");
            std::future::ready(Err(CredentialsError::invalid_configuration(why)))
        });
        Some(Provider::new(if self.0.is_empty() {
            chain?
        } else {
            chain?.or_else("none", lacking)
        }))
    }

    /// The same, with each role replaced by whoever assumes it.
    #[cfg(feature = "cli")]
    pub(crate) fn without_roles(&self) -> Self {
        let sources = self.0.iter().flat_map(|source| match source {
            Source::Role(role) if role.by.0.is_empty() => vec![Source::Standard],
            Source::Role(role) => role.by.without_roles().0,
            other => vec![other.clone()],
        });
        Self(sources.collect())
    }

    /// The ARN of the first role that it assumes.
    #[cfg(feature = "cli")]
    pub(crate) fn role_arn(&self) -> Option<&str> {
        self.0.iter().find_map(|source| match source {
            Source::Role(role) => Some(role.arn.as_str()),
            _ => None,
        })
    }

    /// The profile whose region and endpoints count, if one is named.
    pub(crate) fn profile(&self) -> Option<&str> {
        match self.0.first()? {
            Source::Profile(name) => name.as_deref(),
            Source::Role(role) => role.by.profile(),
            _ => None,
        }
    }
}

impl Source {
    fn name(&self) -> String {
        match self {
            Self::Standard => "the standard chain".into(),
            Self::Environment => "the environment".into(),
            Self::Profile(None) => "the default profile".into(),
            Self::Profile(Some(name)) => format!("profile {name:?}"),
            Self::WebIdentity => "a web identity token".into(),
            Self::Container => "the container's role".into(),
            Self::Instance => "the instance's role".into(),
            Self::Role(role) => role.arn.clone(),
        }
    }

    async fn provider(&self, standard: &SdkConfig) -> Option<Provider> {
        let config = ProviderConfig::without_region().with_region(standard.region().cloned());
        let config = config.with_http_client(standard.http_client()?);
        let login = match self {
            Self::Standard if std::env::var_os("AWS_ACCESS_KEY_ID").is_none() => login(None).await,
            Self::Profile(name) => login(name.clone()).await,
            _ => None,
        };
        if login.is_some() {
            return login;
        }
        Some(match self {
            Self::Standard => standard.credentials_provider()?,
            Self::Environment => Provider::new(EnvironmentVariableCredentialsProvider::new()),
            Self::Profile(name) => {
                let builder = ProfileFileCredentialsProvider::builder().configure(&config);
                Provider::new(name.iter().fold(builder, |it, name| it.profile_name(name)).build())
            }
            Self::WebIdentity => Provider::new(
                WebIdentityTokenCredentialsProvider::builder().configure(&config).build(),
            ),
            Self::Container => {
                Provider::new(EcsCredentialsProvider::builder().configure(&config).build())
            }
            Self::Instance => {
                Provider::new(ImdsCredentialsProvider::builder().configure(&config).build())
            }
            Self::Role(role) => Provider::new(Box::pin(role.provider(standard)).await?),
        })
    }
}

/// For a profile that `aws login` made: the AWS CLI, which keeps that session fresh.
async fn login(name: Option<String>) -> Option<Provider> {
    let (fs, env, files) = Default::default();
    let profiles = aws_config::profile::load(&fs, &env, &files, name.map(Into::into)).await.ok()?;
    profiles.get("login_session")?;
    let name = profiles.selected_profile().replace('\'', r"'\''");
    let command = format!("aws configure export-credentials --format process --profile='{name}'");
    Some(Provider::new(CredentialProcessProvider::new(command)))
}

impl Role {
    #[cfg(feature = "cli")]
    pub fn new(arn: &str) -> Result<Self, String> {
        match arn.starts_with("arn:") && arn.contains(":role/") {
            true => Ok(Self { arn: arn.into(), ..Self::default() }),
            false => {
                Err(format!("{arn:?} is not an ARN such as arn:aws:iam::123456789012:role/reader"))
            }
        }
    }

    async fn provider(&self, standard: &SdkConfig) -> Option<AssumeRoleProvider> {
        let region = self.sts_region.clone().map(Region::new).or(standard.region().cloned());
        let sts = aws_config::defaults(BehaviorVersion::latest())
            .http_client(standard.http_client()?)
            .region(region)
            .credentials_provider(self.by.provider(standard).await?);
        let sts = self.by.profile().into_iter().fold(sts, ConfigLoader::profile_name);
        let sts = self.sts_url.iter().fold(sts, ConfigLoader::endpoint_url).load().await;
        let role = AssumeRoleProvider::builder(&self.arn).configure(&sts);
        let role = role.session_name(self.session.as_deref().unwrap_or("fanlog"));
        Some(
            self.external_id
                .iter()
                .fold(role, |role, id| role.external_id(id.expose()))
                .build()
                .await,
        )
    }
}
