//! What a function, or a webhook that stands for one, says of its event.

use http_body_util::BodyExt;
use hyper::body::Body;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::processor::{Call, Failure, Handled};

/// Lambda's limit on what a function returns.
pub(super) const MAX_RETURNED: usize = 6 << 20;
/// How `batchItemFailures` starts, in any spelling.
const FAILURES: &str = "batchitemfail";

fn plain(text: &str) -> String {
    text.replace(['_', '-'], "").to_lowercase()
}

/// A body, or the first `limit` bytes or so of it, and whether it came to its end or that limit.
pub(super) async fn read<B: Body<Data = bytes::Bytes> + Unpin>(
    mut body: B,
    limit: usize,
) -> (Vec<u8>, Result<(), B::Error>) {
    let (mut reply, mut read) = (Vec::new(), Ok(()));
    while read.is_ok()
        && reply.len() < limit
        && let Some(frame) = body.frame().await
    {
        read = frame.map(|frame| reply.extend(frame.into_data().unwrap_or_default()));
    }
    (reply, read)
}

/// A webhook's body can also be a function's error, passed on by something in between.
pub(super) fn judge_body(body: &[u8], call: &Call) -> Result<Handled, Failure> {
    judge(body, call.records().map(|it| it.sequence_number()), true).map(|()| Handled::Done)
}

/// Whatever a function returns is a success, unless it reports failures.
pub(super) fn judge_returned(value: &[u8], call: &Call) -> Result<Handled, Failure> {
    let text = plain(&String::from_utf8_lossy(value));
    if text.contains(FAILURES) || text.contains("itemidentifier") {
        judge(value, call.records().map(|it| it.sequence_number()), false)?;
    }
    Ok(Handled::Done)
}

/// A function's error, as its type and its message. `kind` is the type that a header gave.
pub(super) fn describe_error(kind: Option<&http::HeaderValue>, body: &[u8]) -> String {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Raised {
        error_type: Option<String>,
        error_message: Option<String>,
    }

    let Raised { error_type, error_message } = serde_json::from_slice(body).unwrap_or_default();
    let kind = error_type.as_deref().or(kind.and_then(|it| it.to_str().ok()));
    let message = error_message.unwrap_or_else(|| String::from_utf8_lossy(body).into());
    format!("{}: {message}", kind.unwrap_or("Unhandled"))
}

/// Reads the reply to a call whose records have these sequence numbers.
fn judge<'a>(
    reply: &[u8],
    numbers: impl IntoIterator<Item = &'a str>,
    may_be_error: bool,
) -> Result<(), Failure> {
    let malformed = |why| Failure::new(format_args!("the handler's reply is malformed: {why}"));
    let reply = reply.strip_prefix("\u{feff}".as_bytes()).unwrap_or(reply).trim_ascii();
    if !reply.starts_with(b"{") {
        // A report can be encoded twice, or follow a warning that the handler's runtime printed.
        return match memchr::memmem::find(reply, b"itemIdentifier") {
            Some(_) => Err(malformed("it names an itemIdentifier, and is not a JSON object")),
            None => Ok(()),
        };
    }
    let mut reply: Map<String, Value> = serde_json::from_slice(reply)
        .map_err(|_| malformed("it starts as a JSON object, and cannot be read or is too long"))?;
    let failures = reply.remove("batchItemFailures");
    // Taking either of these for a success would lose records.
    if reply.keys().any(|key| plain(key).starts_with(FAILURES)) {
        return Err(malformed("batchItemFailures is misspelt"));
    }
    if let Some(message) = reply.get("errorMessage").filter(|it| may_be_error && !it.is_null()) {
        return Err(Failure::new(format_args!("the function failed: {message}")));
    }
    let failures = match failures {
        None | Some(Value::Null) => return Ok(()),
        Some(Value::Array(failures)) => failures,
        Some(_) => return Err(malformed("batchItemFailures is not a list")),
    };
    let numbers = Vec::from_iter(numbers);
    let mut first = None::<usize>;
    for failure in &failures {
        let number = failure.get("itemIdentifier").and_then(Value::as_str);
        let index = numbers.iter().position(|&it| Some(it) == number);
        let index = index.ok_or_else(|| {
            malformed("an itemIdentifier is not one of the call's sequence numbers")
        })?;
        first = Some(first.map_or(index, |first| first.min(index)));
    }
    let Some(first) = first else { return Ok(()) };
    // An aggregate's inner records share their number, so any of them may be meant.
    let len = numbers[first..].iter().take_while(|&&it| it == numbers[first]).count();
    Err(Failure::among(first..first + len, "the handler reported it in batchItemFailures"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blamed(reply: &str) -> Option<std::ops::Range<usize>> {
        judge(reply.as_bytes(), ["10", "20", "20", "30"], true)
            .err()
            .map(|failure| failure.blamed(4))
    }

    #[test]
    fn a_reply_that_reports_no_failure_is_a_success() {
        for reply in [
            "",
            " \n",
            "null",
            "OK",
            "[]",
            "true",
            r#""handled 3""#,
            "<html></html>",
            "{}",
            r#"{"batchItemFailures":null}"#,
            r#"{"batchItemFailures":[]}"#,
        ] {
            assert_eq!(blamed(reply), None, "{reply}");
        }
    }

    #[test]
    fn the_earliest_listed_record_is_blamed_with_the_rest_of_its_aggregate() {
        let reply = r#"{"batchItemFailures":[{"itemIdentifier":"30"},{"itemIdentifier":"20"}]}"#;
        assert_eq!(blamed(reply), Some(1..3));
    }

    #[test]
    fn a_malformed_reply_fails_the_whole_call() {
        let items =
            [r#"{"itemIdentifier":""}"#, r#"{"itemIdentifier":null}"#, r#"{"id":"30"}"#, r#""30""#];
        let items =
            items.into_iter().chain([r#"{"itemIdentifier":30}"#, r#"{"itemIdentifier":"31"}"#]);
        let lists = items
            .map(|item| format!(r#"{{"batchItemFailures":[{{"itemIdentifier":"30"}},{item}]}}"#));
        let others = [
            r#"[{"itemIdentifier":"30"}]"#,
            r#""{\"batchItemFailures\":[{\"itemIdentifier\":\"30\"}]}""#,
            "\u{feff}{'batchItemFailures': []}",
            "{",
            r#"{"batchItemFailures":{}}"#,
            r#"{"batch_item_failures":[]}"#,
        ];
        for reply in lists.chain(others.map(String::from)).chain([r#"{"errorMessage":{}}"#.into()])
        {
            assert_eq!(blamed(&reply), Some(0..4), "{reply}");
        }
    }
}
