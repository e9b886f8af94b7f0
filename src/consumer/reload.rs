//! Reloading this worker, and then the others of its fleet.

use fanlog_storage::CursorName;

use super::Consumer;
use crate::host::reload::{Reload, Reloaded, WorkerReloaded};
use crate::{Error, Result};

impl Consumer {
    /// Stops a configured processor on every worker, until the next reload. Says whether any had it.
    pub(crate) async fn stop_processor(&self, name: &CursorName) -> Result<bool> {
        if !self.host().reloads().are_taken() {
            return Ok(false);
        }
        let here = self.reload(Reload { stop: vec![name.clone()], ..Reload::default() }).await?;
        let elsewhere = here.other_workers.iter().filter_map(|worker| worker.reloaded.as_ref());
        Ok(elsewhere.chain([&here]).any(|reloaded| !reloaded.stopped.is_empty()))
    }

    /// Other workers are asked only once this one has taken its own file.
    pub(crate) async fn reload(&self, reload: Reload) -> Result<Reloaded> {
        let reloaded = self.host().reloads().ask(reload.clone()).await?;
        #[cfg(feature = "fleet")]
        if let Some(fleet) =
            self.0.online.as_ref().and_then(|it| it.fleet.upgrade()).filter(|_| !reload.local)
        {
            let request = &super::sharing::Request::Reload { reload };
            let fleet = &fleet;
            let ask = async |other: crate::WorkerStatus| {
                let worker = other.name;
                let answer = fleet.rpc.ask(&worker, request).await;
                let answer =
                    answer.and_then(|it| it.ok_or_else(|| crate::processor::no_answer(&worker)));
                let error = answer.as_ref().err().map(Error::to_string);
                WorkerReloaded { worker, error, reloaded: answer.ok() }
            };
            let other_workers =
                futures_util::future::join_all(fleet.others().into_iter().map(ask)).await;
            return Ok(Reloaded { other_workers, ..reloaded });
        }
        Ok(reloaded)
    }
}
