//! What a function, or a webhook that stands for one, says of its event.

use http::HeaderMap;
use http_body_util::BodyExt;
use hyper::body::Body;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::processor::{Call, Failure};

/// Lambda's limit on what a function returns.
pub(super) const MAX_RETURNED: usize = 6 << 20;
/// How `batchItemFailures` starts, in any spelling.
const FAILURES: &str = "batchitemfail";

/// Who has written a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// Whatever a function returns is a success, unless it reports failures.
    Returned,
    /// A webhook's body can also be a function's error, passed on by something in between.
    Body,
}

fn plain(text: &str) -> String {
    text.replace(['_', '-'], "").to_lowercase()
}

/// A body, or the first `limit` bytes or so of it, and its trailers unless it broke off.
pub(super) async fn read<B: Body<Data = bytes::Bytes> + Unpin>(
    mut body: B,
    limit: usize,
) -> (Vec<u8>, Result<HeaderMap, B::Error>) {
    let (mut reply, mut trailers) = (Vec::new(), HeaderMap::new());
    while reply.len() < limit
        && let Some(frame) = body.frame().await
    {
        match frame.map(|frame| frame.into_data()) {
            Ok(Ok(data)) => reply.extend(data),
            Ok(Err(other)) => trailers = other.into_trailers().unwrap_or_default(),
            Err(error) => return (reply, Err(error)),
        }
    }
    (reply, Ok(trailers))
}

/// Fails if the reply says that the call did. A window's final call has no records.
pub(super) fn evaluate(reply: &[u8], call: Option<&Call>, form: Form) -> Result<(), Failure> {
    if form == Form::Returned {
        let text = plain(&String::from_utf8_lossy(reply));
        if !text.contains(FAILURES) && !text.contains("itemidentifier") {
            return Ok(());
        }
    }
    let numbers = call.into_iter().flat_map(Call::records).map(|record| record.sequence_number());
    evaluate_report(reply, numbers, form == Form::Body)
}

/// The reply's `state`, exactly as it was written, if that is an object.
fn find_state(reply: &[u8]) -> Option<&RawValue> {
    #[derive(Deserialize)]
    struct Stateful<'a> {
        #[serde(borrow)]
        state: &'a RawValue,
    }

    memchr::memmem::find(reply, br#""state""#)?;
    let reply = Some(trimmed(reply)).filter(|reply| reply.starts_with(b"{"))?;
    let Stateful { state } = serde_json::from_slice(reply).ok()?;
    state.get().starts_with('{').then_some(state)
}

pub(super) fn state(reply: &[u8]) -> Result<Box<RawValue>, Failure> {
    let why =
        "the handler's reply has no state object, which each call of a tumbling window must return";
    Ok(find_state(reply).ok_or(why)?.to_owned())
}

/// A function that is written for windows would have all its records acknowledged, and never give a
/// result. That is no fault of the records', so it costs them no attempt.
pub(super) fn check_stateless(reply: &[u8]) -> Result<(), Failure> {
    let why = "the handler returned a state object, as for a tumbling window; set tumbling_window";
    find_state(reply).map_or(Ok(()), |_| Err(Failure::new(why).unsent()))
}

fn trimmed(reply: &[u8]) -> &[u8] {
    reply.strip_prefix("\u{feff}".as_bytes()).unwrap_or(reply).trim_ascii()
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
fn evaluate_report<'a>(
    reply: &[u8],
    numbers: impl IntoIterator<Item = &'a str>,
    may_be_error: bool,
) -> Result<(), Failure> {
    let malformed = |why| Failure::new(format_args!("the handler's reply is malformed: {why}"));
    let reply = trimmed(reply);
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
    let names_none = |value: &Value| value.is_null() || value.as_array().is_some_and(Vec::is_empty);
    if reply.iter().any(|(key, value)| plain(key).starts_with(FAILURES) && !names_none(value)) {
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
        evaluate_report(reply.as_bytes(), ["10", "20", "20", "30"], true)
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
            r#"{"BatchItemFailures":[]}"#,
            r#"{"batch_item_failures":null}"#,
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
            r#"{"batch_item_failures":[{"itemIdentifier":"30"}]}"#,
        ];
        for reply in lists.chain(others.map(String::from)).chain([r#"{"errorMessage":{}}"#.into()])
        {
            assert_eq!(blamed(&reply), Some(0..4), "{reply}");
        }
    }
}
