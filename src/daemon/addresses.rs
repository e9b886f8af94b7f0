//! The TCP addresses of the HTTP API and the Kinesis endpoint.

use std::net::SocketAddr;

use crate::config::Config;
use crate::config::listener_auth::ListenerAuth;
use crate::outcome::Outcome;
use crate::server::{Listen, ReloadHandle, Server};
use crate::settings::values::Address;

/// Those that are set, bound.
#[derive(Default)]
pub(crate) struct Addresses {
    api: Option<Listen>,
    kinesis: Option<Listen>,
}

impl Addresses {
    pub fn bind(config: &Config) -> Outcome<Self> {
        let (settings, ListenerAuth { access, certificate }) =
            (&config.settings, config.listener_auth.as_ref().map_err(String::clone)?);
        let bind = |Address(address)| {
            let listen = Listen::bind_with(address, access.clone())?;
            let listen =
                settings.host.advertise.iter().try_fold(listen, |it, at| it.advertise(at))?;
            certificate.iter().cloned().try_fold(listen, Listen::with_certificate)
        };
        let api = settings.host.listen.map(bind).transpose()?;
        Ok(Self { api, kinesis: settings.host.kinesis_listen.map(bind).transpose()? })
    }

    pub(super) fn reload_handles(&self) -> Vec<(SocketAddr, ReloadHandle)> {
        self.api
            .iter()
            .chain(&self.kinesis)
            .map(|it| (it.local_addr(), it.reload_handle.clone()))
            .collect()
    }

    pub(super) fn serve(self, mut server: Server) -> crate::Result<Server> {
        self.api.into_iter().for_each(|listen| server.listen(listen));
        self.kinesis.map(|listen| server.serve_kinesis(listen)).transpose()?;
        Ok(server)
    }
}
