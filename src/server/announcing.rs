//! Telling a fleet where this server listens.

use tokio::sync::watch;

use super::Listen;
use super::link::fingerprint;
use super::listen::Certificate;
use crate::fleet_map::{FleetMap, Listening};

/// What all of a server's fleets are told.
#[derive(Clone, Debug, Default)]
pub(super) struct Announcement(watch::Sender<Listening>);

impl Announcement {
    /// Other workers use the first listener that is not only for this machine, or else the first.
    /// The future keeps its fingerprint up to date.
    pub fn add(&self, listen: &Listen, is_endpoint: bool) -> impl Future<Output = ()> + use<> {
        let (address, mut certificates) = (listen.local_addr(), listen.certificates());
        let of = |current: &Option<Certificate>| current.as_ref()?.chain().first().map(fingerprint);
        self.0.send_modify(|listening| {
            listening.has_endpoint |= is_endpoint;
            let is_private = |it: std::net::SocketAddr| it.ip().is_loopback();
            if listening.address.is_none_or(|first| is_private(first) && !is_private(address)) {
                (listening.address, listening.advertised) =
                    (Some(address), listen.advertised.clone());
                listening.fingerprint = of(&certificates.borrow());
            }
        });
        let told = self.0.clone();
        async move {
            while certificates.changed().await.is_ok() {
                told.send_modify(|listening| {
                    if listening.address == Some(address) {
                        listening.fingerprint = of(&certificates.borrow());
                    }
                });
            }
        }
    }

    pub fn has_endpoint(&self) -> bool {
        self.0.borrow().has_endpoint
    }

    /// Keeps a fleet told. When the future is dropped, the fleet hears that there is no listener.
    pub async fn tell(&self, map: &FleetMap) {
        struct Told<'a>(&'a FleetMap);

        impl Drop for Told<'_> {
            fn drop(&mut self) {
                self.0.listening.send_replace(Listening::default());
            }
        }

        let (told, mut changes) = (Told(map), self.0.subscribe());
        loop {
            told.0.listening.send_replace(changes.borrow_and_update().clone());
            // The sender is this one's own.
            let _ = changes.changed().await;
        }
    }
}
