//! A round-robin balancer that passes TCP through. With one target it is a link that can be cut.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::cli::World;

pub struct Relay {
    pub address: String,
    targets: Arc<Mutex<Vec<String>>>,
    is_cut: watch::Sender<bool>,
    _accepting: AbortOnDropHandle<()>,
}

impl Relay {
    pub fn start(world: &World) -> Self {
        let listener = world.runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (targets, is_cut) = (Arc::<Mutex<Vec<String>>>::default(), watch::Sender::new(false));
        let (all, cuts) = (targets.clone(), is_cut.subscribe());
        let accepting = world.runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let mut all = all.lock();
                let first = all.len().min(1);
                all.rotate_left(first);
                tokio::spawn(pass(client, all.clone(), cuts.clone()));
            }
        });
        Self { address, targets, is_cut, _accepting: AbortOnDropHandle::new(accepting) }
    }

    pub fn add(&self, target: Option<String>) {
        self.targets.lock().extend(target);
    }

    /// A port that is free again can become another test's.
    pub fn remove(&self, target: &str) {
        self.targets.lock().retain(|other| other != target);
    }

    /// While it is cut nothing passes, and neither end is told.
    pub fn cut(&self, is_cut: bool) {
        self.is_cut.send_replace(is_cut);
    }
}

/// Connects the client to the first of the targets that answers.
async fn pass(mut client: TcpStream, targets: Vec<String>, mut cuts: watch::Receiver<bool>) {
    for target in targets {
        let Ok(mut server) = TcpStream::connect(target).await else { continue };
        let _ = (client.set_nodelay(true), server.set_nodelay(true));
        let mut copying = std::pin::pin!(tokio::io::copy_bidirectional(&mut client, &mut server));
        while cuts.wait_for(|is_cut| !is_cut).await.is_ok() {
            tokio::select! {
                _ = &mut copying => return,
                _ = cuts.changed() => {}
            }
        }
        return;
    }
}
