//! Having a fleet's other workers reload, or stop a processor.

use fanlog_storage::CursorName;

use super::Consumer;
use crate::host::reload::{Reload, WorkerReloaded};
use crate::{Error, Result};

impl Consumer {
    /// Stops a configured processor on every worker, until the next reload. Says whether any had it.
    pub(crate) async fn stop_processor(&self, name: &CursorName) -> Result<bool> {
        if !self.host().reloads().are_taken() {
            return Ok(false);
        }
        let (stop, stream) = (vec![name.clone()], Some(self.name().into()));
        let reload = Reload { stop, stream, ..Reload::default() };
        let here = self.host().reloads().ask(reload.clone()).await?;
        let others = self.reload_others(reload).await;
        let elsewhere = others.iter().filter_map(|worker| worker.reloaded.as_ref());
        Ok(elsewhere.chain([&here]).any(|reloaded| !reloaded.stopped.is_empty()))
    }

    /// Gives the answer of each other worker of the stream's fleet.
    #[cfg_attr(not(feature = "fleet"), allow(unused_variables))]
    pub(crate) async fn reload_others(&self, reload: Reload) -> Vec<WorkerReloaded> {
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
            return futures_util::future::join_all(fleet.others().into_iter().map(ask)).await;
        }
        Vec::new()
    }
}
