//! Asking before something that is hard to take back.

use std::io::{self, IsTerminal, Write};

use crate::outcome::Outcome;

/// Fails unless someone at a terminal says yes.
pub(super) async fn ask(question: String) -> Outcome {
    if !io::stdin().is_terminal() {
        return Err(format!("{question} There is no terminal to ask on, so give --yes").into());
    }
    let answer = tokio::task::spawn_blocking(move || {
        write!(io::stderr(), "{question} [y/N] ")?;
        io::stdin().lines().next().transpose()
    });
    match answer.await??.unwrap_or_default().trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err("nothing was changed".into()),
    }
}
