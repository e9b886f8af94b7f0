//! The TCP addresses of the HTTP API and the Kinesis endpoint, which share their tokens and their TLS.

use std::net::SocketAddr;

use crate::config::Config;
use crate::config::file::read_text;
use crate::outcome::Outcome;
use crate::server::{Access, Listen, NOT_IN_A_FLEET, Server};

/// Those that are set, bound.
#[derive(Default)]
pub(crate) struct Addresses {
    api: Option<Listen>,
    kinesis: Option<Listen>,
}

impl Addresses {
    pub fn bind(config: &Config) -> Outcome<Self> {
        let settings = &config.settings;
        if settings.kinesis_listen.is_some() && settings.lease_table.is_some() {
            return Err(NOT_IN_A_FLEET.into());
        }
        let tls = match (&settings.tls_cert_file, &settings.tls_key_file) {
            (Some(certificates), Some(key)) => Some((read_text(certificates)?, read_text(key)?)),
            (None, None) => None,
            _ => return Err("give both --tls-cert-file and --tls-key-file".into()),
        };
        if settings.listen.or(settings.kinesis_listen).is_none() {
            let given = [
                ("--token-file", settings.token_file.is_some()),
                ("--allow-anonymous", settings.allow_anonymous == Some(true)),
                ("a token", config.access.is_some()),
                ("--tls-cert-file", tls.is_some()),
            ];
            return match given.iter().find(|(_, is_given)| *is_given) {
                Some((what, _)) => {
                    Err(format!("{what} has no meaning without --listen or --kinesis-listen")
                        .into())
                }
                None => Ok(Self::default()),
            };
        }
        let access = access(config)?;
        let bind = |address: SocketAddr| {
            let listen = Listen::bind_with(address, access.clone())?;
            match &tls {
                Some((certificates, key)) => {
                    listen.with_tls(certificates.as_bytes(), key.as_bytes())
                }
                None => Ok(listen),
            }
        };
        let api = settings.listen.map(bind).transpose()?;
        Ok(Self { api, kinesis: settings.kinesis_listen.map(bind).transpose()? })
    }

    pub(super) fn serve(self, mut server: Server) -> crate::Result<Server> {
        self.api.into_iter().for_each(|listen| server.listen(listen));
        self.kinesis.map(|listen| server.serve_kinesis(listen)).transpose()?;
        Ok(server)
    }
}

fn access(config: &Config) -> Outcome<Access> {
    let settings = &config.settings;
    let token = match (
        &settings.token_file,
        std::env::var_os("FANLOG_TOKEN").filter(|it| !it.is_empty()),
    ) {
        (Some(_), Some(_)) => return Err("give --token-file or FANLOG_TOKEN, not both".into()),
        (Some(file), None) => Some(read_text(file)?),
        (None, token) => token.map(|token| token.to_string_lossy().into()),
    };
    // A processor's cursor is free for a moment when it starts.
    let access = config.access.clone().unwrap_or_default();
    let mut access = access.reserve(config.processors.iter().map(|it| it.name.clone()));
    if let Some(token) = token {
        access = access.admin_token("default", token.trim())?;
    }
    Ok(if settings.allow_anonymous == Some(true) { access.allow_anonymous() } else { access })
}
