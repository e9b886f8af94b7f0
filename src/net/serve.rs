//! The accept loop that all of our listeners share.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio_util::sync::CancellationToken;

/// How many connections past the limit are being told so. More are closed without a word.
const MAX_REFUSALS: usize = 32;

pub(crate) trait Accept {
    /// A connection, and what is known of where it comes from.
    type Client;

    /// It is cancel-safe.
    fn accept(&self) -> impl Future<Output = io::Result<Self::Client>> + Send;
}

impl Accept for &TcpListener {
    type Client = (TcpStream, SocketAddr);

    async fn accept(&self) -> io::Result<Self::Client> {
        let (socket, peer) = TcpListener::accept(self).await?;
        // This fails only on a connection that is broken already.
        let _ = socket.set_nodelay(true);
        Ok((socket, peer))
    }
}

/// What becomes of a client that comes when there are as many as the limit.
pub(crate) enum Overflow<Client> {
    /// It stays in the system's queue.
    Wait,
    Close,
    /// It goes to this, which tells it why.
    Refuse(Box<dyn Fn(Client) -> BoxFuture<'static, ()> + Send + Sync>),
    /// It takes the place of the oldest that has shown no [`Activity`], or else of the oldest.
    Evict,
}

/// Whether a connection has sent a request.
#[derive(Clone, Debug, Default)]
pub(crate) struct Activity(Arc<AtomicBool>);

impl Activity {
    pub fn note(&self) {
        self.0.store(true, Relaxed);
    }
}

pub(crate) struct AcceptLoop<Client> {
    limit: usize,
    overflow: Overflow<Client>,
    closing: CancellationToken,
    on_refusal: Box<dyn Fn() + Send + Sync>,
    connections: JoinSet<()>,
    refusals: JoinSet<()>,
    /// The connections from the oldest on, if any may be evicted.
    evictable: Vec<(AbortHandle, Activity)>,
}

impl<Client> AcceptLoop<Client> {
    pub fn new(limit: usize, overflow: Overflow<Client>) -> Self {
        Self {
            limit,
            overflow,
            closing: CancellationToken::new(),
            on_refusal: Box::new(|| {}),
            connections: JoinSet::new(),
            refusals: JoinSet::new(),
            evictable: Vec::new(),
        }
    }

    /// Has it stop listening then, and return once its connections have ended.
    pub fn until(self, closing: CancellationToken) -> Self {
        Self { closing, ..self }
    }

    /// Has it call this whenever it turns a client away.
    pub fn on_refusal(self, note: impl Fn() + Send + Sync + 'static) -> Self {
        Self { on_refusal: Box::new(note), ..self }
    }

    /// Runs `serve` for each client, in a task of its own. Dropping this ends those tasks.
    pub async fn run<Served>(
        mut self,
        listener: impl Accept<Client = Client>,
        serve: impl Fn(Client, Activity) -> Served,
    ) where
        Served: Future<Output = ()> + Send + 'static,
    {
        loop {
            let is_full = self.connections.len() >= self.limit;
            let must_wait = is_full && matches!(self.overflow, Overflow::Wait);
            let accepted = tokio::select! {
                biased;
                () = self.closing.cancelled() => break,
                Some(ended) = self.connections.join_next() => {
                    if let Some(error) = ended.err().filter(|error| error.is_panic()) {
                        tracing::error!(%error, "serving a connection failed");
                    }
                    continue;
                }
                Some(_) = self.refusals.join_next() => continue,
                accepted = listener.accept(), if !must_wait => accepted,
            };
            match accepted {
                Ok(client) if is_full && !matches!(self.overflow, Overflow::Evict) => {
                    self.turn_away(client)
                }
                Ok(client) => {
                    self.evict_if_full().await;
                    let activity = Activity::default();
                    let task = self.connections.spawn(serve(client, activity.clone()));
                    if matches!(self.overflow, Overflow::Evict) {
                        self.evictable.push((task, activity));
                    }
                }
                // Most often descriptors have run out, and the client still waits.
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
        drop(listener);
        while self.connections.join_next().await.is_some() {}
    }

    fn turn_away(&mut self, client: Client) {
        (self.on_refusal)();
        match &self.overflow {
            Overflow::Refuse(refuse) if self.refusals.len() < MAX_REFUSALS => {
                self.refusals.spawn(refuse(client));
            }
            _ => tracing::debug!("closed a connection, since there are {} already", self.limit),
        }
    }

    async fn evict_if_full(&mut self) {
        self.evictable.retain(|(task, _)| !task.is_finished());
        if self.evictable.len() >= self.limit {
            // Those that have just come get to show their requests first.
            tokio::task::yield_now().await;
            let silent = self.evictable.iter().position(|(_, activity)| !activity.0.load(Relaxed));
            let (task, _) = self.evictable.remove(silent.unwrap_or(0));
            task.abort();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::sync::{Mutex, mpsc};

    use super::*;

    /// A client is its name. One that starts with a capital sends a request.
    impl Accept for Mutex<mpsc::UnboundedReceiver<&'static str>> {
        type Client = &'static str;

        async fn accept(&self) -> io::Result<&'static str> {
            Ok(self.lock().await.recv().await.unwrap())
        }
    }

    /// Who is being served, with a limit of 2, after these have come. Each stays for 10 s.
    async fn served(
        overflow: Overflow<&'static str>,
        clients: &[&'static str],
        later: u64,
    ) -> Vec<&'static str> {
        let (arrive, arrivals) = mpsc::unbounded_channel();
        let connections = Arc::new(parking_lot::Mutex::new(Vec::new()));
        let noted = connections.clone();
        let serve = move |name: &'static str, activity: Activity| {
            let ended = CancellationToken::new();
            noted.lock().push((name, ended.clone()));
            if name.starts_with(char::is_uppercase) {
                activity.note();
            }
            let ends = ended.drop_guard();
            tokio::time::sleep(Duration::from_secs(10)).map(|()| drop(ends))
        };
        clients.iter().for_each(|client| arrive.send(*client).unwrap());
        let mut running =
            std::pin::pin!(AcceptLoop::new(2, overflow).run(Mutex::new(arrivals), serve));
        tokio::time::timeout(Duration::from_secs(later), &mut running).await.unwrap_err();
        let connections = connections.lock();
        connections
            .iter()
            .filter(|(_, ended)| !ended.is_cancelled())
            .map(|(name, _)| *name)
            .collect()
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_past_the_limit_waits_for_a_place() {
        assert_eq!(served(Overflow::Wait, &["a", "b", "c"], 1).await, ["a", "b"]);
        assert_eq!(served(Overflow::Wait, &["a", "b", "c"], 11).await, ["c"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_past_the_limit_is_closed() {
        assert_eq!(served(Overflow::Close, &["a", "b", "c"], 11).await, [""; 0]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_past_the_limit_is_told_so() {
        let (refusal, mut refused) = mpsc::unbounded_channel();
        let refuse = move |name| {
            refusal.send(name).unwrap();
            async {}.boxed()
        };
        assert_eq!(
            served(Overflow::Refuse(Box::new(refuse)), &["a", "b", "c"], 1).await,
            ["a", "b"]
        );
        assert_eq!(refused.try_recv(), Ok("c"));
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_client_is_evicted_before_an_older_one() {
        assert_eq!(served(Overflow::Evict, &["A", "b", "C"], 1).await, ["A", "C"]);
        assert_eq!(served(Overflow::Evict, &["A", "B", "C"], 1).await, ["B", "C"]);
    }
}
