//! Who may use the TCP addresses, and their TLS. Both addresses share these.

use std::path::Path;

use super::Settings;
use super::declared;
use super::effective::{EffectiveConfig, Key, Origin};
use super::file::read_text;
use crate::outcome::Outcome;
use crate::secret::HIDDEN;
use crate::server::{Access, Certificate};
use crate::settings::values::is_unexpanded;

#[derive(Debug, Default)]
pub(crate) struct ListenerAuth {
    pub access: Access,
    pub certificate: Option<Certificate>,
}

impl ListenerAuth {
    /// `access` has the file's tokens, if there are any. Each file is read once, since it can be a pipe.
    pub(super) fn read(
        settings: &Settings,
        access: Option<Access>,
        effective: &mut EffectiveConfig,
        warnings: &mut Vec<String>,
    ) -> Outcome<Self> {
        let mut read =
            |key, path: &Path| read_text(path).inspect(|text| effective.tie(&Key::top(key), text));
        let certificate = match (&settings.host.tls_cert_file, &settings.host.tls_key_file) {
            (Some(chain), Some(key)) => {
                let pair = Certificate::new(
                    read("tls_cert_file", chain)?.as_bytes(),
                    read("tls_key_file", key)?.as_bytes(),
                );
                Some(pair.map_err(|(is_keys, why)| {
                    format!("{:?}: {why}", if is_keys { key } else { chain })
                })?)
            }
            (None, None) => None,
            _ => return Err("give both --tls-cert-file and --tls-key-file".into()),
        };
        let allows_anonymous = settings.host.allow_anonymous == Some(true);
        if settings.host.listen.or(settings.host.kinesis_listen).is_none() {
            let given = [
                ("--token-file", settings.host.token_file.is_some()),
                ("--allow-anonymous", allows_anonymous),
                ("a token", access.is_some()),
                ("--tls-cert-file", certificate.is_some()),
                ("--advertise", settings.host.advertise.is_some()),
            ];
            return match given.iter().find(|(_, is_given)| *is_given) {
                Some((what, _)) => {
                    Err(format!("{what} has no meaning without --listen or --kinesis-listen")
                        .into())
                }
                None => Ok(Self::default()),
            };
        }
        let access = access.unwrap_or_default();
        let add = |access: Access, token: &str, source: &dyn std::fmt::Debug| {
            access
                .admin_token("default", token.trim())
                .map_err(|error| format!("{source:?}: {error}"))
        };
        let access = match (
            &settings.host.token_file,
            std::env::var_os("FANLOG_TOKEN").filter(|it| !it.is_empty()),
        ) {
            (Some(_), Some(_)) => return Err("give --token-file or FANLOG_TOKEN, not both".into()),
            (Some(file), None) => {
                warnings.extend(declared::check_admins_file(file)?);
                add(access, &read("token_file", file)?, file)?
            }
            (None, Some(token)) if is_unexpanded(&token.to_string_lossy()) => {
                let why =
                    "holds a variable's name, which nothing has expanded; give the token itself";
                return Err(format!("FANLOG_TOKEN {why}").into());
            }
            (None, Some(token)) => {
                effective.add(Key::top("token"), HIDDEN, Origin::Variable);
                add(access, &token.to_string_lossy(), &format_args!("FANLOG_TOKEN"))?
            }
            (None, None) => access,
        };
        Ok(Self {
            access: if allows_anonymous { access.allow_anonymous() } else { access },
            certificate,
        })
    }
}
