//! What a child prints: messages, log lines, and the exceptions that its library has swallowed.
//!
//! The Python and Ruby libraries catch a handler's exception, report it on stderr, and then answer
//! as if all were well. So all that is on stderr is read before a status is passed on.

use tokio::process::{ChildStderr, ChildStdout};
use tokio::sync::mpsc::Sender;

use super::messages::FromChild;
use crate::handler::child::{self, Lines};
use crate::text::printable;

/// Reads both pipes until they close, so that a child that prints never blocks.
pub(super) async fn read(
    stdout: ChildStdout,
    stderr: ChildStderr,
    messages: Sender<Result<FromChild, String>>,
) {
    let (mut stdout, mut stderr) = (Lines::new(stdout), Lines::new(stderr));
    let mut exceptions = Exceptions::default();
    loop {
        let line = tokio::select! {
            line = stdout.next() => line,
            Some(line) = stderr.next() => {
                exceptions.log("stderr", &line);
                continue;
            }
        };
        let Some(line) = line else { break };
        let Some(mut message) = FromChild::find(&line) else {
            exceptions.log("stdout", &line);
            continue;
        };
        if let Ok(FromChild::Status { raised, .. }) = &mut message {
            stderr.catch_up(|line| exceptions.log("stderr", line)).await;
            *raised = std::mem::take(&mut exceptions).raised;
        }
        let _ = messages.send(message).await;
    }
    drop(messages);
    while let Some(line) = stderr.next().await {
        exceptions.log("stderr", &line);
    }
}

/// Finds a library's report of an exception among what was printed since the last status.
#[derive(Debug, Default)]
struct Exceptions {
    /// The last line that may have been the start of a report.
    candidate: Option<String>,
    raised: Option<String>,
}

impl Exceptions {
    fn log(&mut self, pipe: &str, line: &[u8]) {
        self.note(&child::log(pipe, line));
    }

    /// A handler can print any text, so a report is known by its library's own stack frame too.
    fn note(&mut self, line: &str) {
        const PYTHON: &str = "Caught exception from action dispatch: ";
        let is_ruby_start = |(class, _): (&str, &str)| {
            class.starts_with(char::is_uppercase) && !class.contains(' ')
        };
        let is_ruby_frame = line.starts_with('\t')
            && !line.starts_with("\tfrom ")
            && line.contains("kcl_process.rb:")
            && line.ends_with("dispatch_to_processor'");
        if let Some((before, report)) = line.split_once(PYTHON) {
            // The traceback follows the message on the same line.
            let message = report.trim_end_matches("Traceback (most recent call last):");
            self.candidate = Some(printable(message));
            if before.is_empty() {
                self.raised.clone_from(&self.candidate);
            }
        } else if is_ruby_frame {
            self.raised = Some(self.candidate.take().unwrap_or_default());
        } else if line.contains("amazon_kclpy") && line.ends_with("in _perform_action") {
            self.raised = self.raised.take().or(self.candidate.take());
        } else if line.split_once(": ").is_some_and(is_ruby_start) {
            self.candidate = Some(printable(line));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn raised(output: &str) -> Option<String> {
        let mut exceptions = Exceptions::default();
        output.lines().for_each(|line| exceptions.note(line));
        exceptions.raised
    }

    #[test]
    fn a_librarys_report_is_told_from_what_a_handler_logs() {
        let caught =
            "Caught exception from action dispatch: 'amount'Traceback (most recent call last):";
        let python = "  File \"/lib/amazon_kclpy/kcl.py\", line 314, in _perform_action";
        let ruby = "app.rb:7:in `process_records'\n\t/lib/aws/kclrb/kcl_process.rb:99:in `dispatch_to_processor'";
        for (output, exception) in [
            (format!("{caught}\n{python}\nKeyError: 'amount'"), Some("'amount'")),
            (format!("...{caught}\n{python}"), Some("'amount'")),
            (format!("KeyError: no amount\nin it\n\t{ruby}"), Some("KeyError: no amount")),
            (format!("got the record {caught}"), None),
            (format!("KeyError: rescued\n\tfrom {}", ruby.replace('\t', "\tfrom ")), None),
            ("Traceback (most recent call last):\n  File \"app.py\"\nKeyError: 'a'".into(), None),
        ] {
            assert_eq!(raised(&output).as_deref(), exception, "{output}");
        }
    }
}
