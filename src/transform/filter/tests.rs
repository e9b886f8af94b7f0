use std::collections::BTreeMap;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{Filter, Matcher};

fn admits(pattern: &str, key: Option<&str>, data: &str) -> bool {
    Matcher::new(&[pattern.parse().unwrap()]).admits(key, data.as_bytes())
}

#[test]
fn each_operator_admits_what_lambdas_does() {
    let cases: &[(&str, &[&str], &[&str])] = &[
        (r#""a""#, &[r#""a""#, r#"["b",["a"]]"#, r#""\u0061""#], &[r#""A""#, "{}", "[]"]),
        ("null", &["null"], &[r#""null""#, "0", r#""""#]),
        (r#""""#, &[r#""""#], &["null"]),
        ("300", &["300", "300.0", "3e2"], &[r#""300""#, "301"]),
        (
            "1234567890123456789",
            &["1234567890123456789", "1234567890123456789.0"],
            &["1234567890123456788", "1234567890123456790.00"],
        ),
        (r#"{"anything-but":9007199254740993}"#, &["9007199254740992"], &["9007199254740993"]),
        (r#"{"numeric":[">",9007199254740992]}"#, &["9007199254740993"], &["9007199254740992"]),
        (r#"{"equals-ignore-case":"straße"}"#, &[r#""STRASSE""#, r#""STRAẞE""#], &[r#""STRASE""#]),
        (r#"{"equals-ignore-case":"οδός"}"#, &[r#""ΟΔΌΣ""#, r#""Οδός""#], &[r#""ΟΔΌ""#]),
        (r#"{"prefix":{"equals-ignore-case":"maß"}}"#, &[r#""MASSE""#], &[r#""MAST""#]),
        (r#"{"suffix":{"equals-ignore-case":"ός"}}"#, &[r#""ΟΔΌΣ""#], &[r#""ΌΣΟ""#]),
        ("true", &["true"], &["false", r#""true""#]),
        (r#"{"prefix":"ab"}"#, &[r#""abc""#, r#""ab\ud83d""#], &[r#""Abc""#, "1"]),
        (r#"{"suffix":{"equals-ignore-case":".PNG"}}"#, &[r#""a.png""#], &[r#""png""#]),
        (r#"{"equals-ignore-case":"Ärger"}"#, &[r#""äRGER""#], &[r#""ärgern""#]),
        (r#"{"wildcard":"a*b*a\\*"}"#, &[r#""aba*""#, r#""a-b-ba*""#], &[r#""aa*""#, r#""aba""#]),
        (r#"{"anything-but":["a","b"]}"#, &[r#""c""#, "null", "1", r#"["a","c"]"#], &[r#""a""#]),
        (r#"{"anything-but":{"prefix":["a","b"]}}"#, &[r#""c""#], &[r#""ab""#, r#""b""#, "[]"]),
        (r#"{"numeric":[">",0,"<=",5]}"#, &["5", "0.1"], &["0", "5.01", r#""3""#, "1e999"]),
        (r#"{"exists":true}"#, &["null", "[0]"], &["{}", r#"{"b":1}"#, "[]"]),
        (r#"{"exists":false}"#, &[r#"{"b":1}"#, "[]"], &["null", "[0]"]),
        (r#"{"cidr":"10.0.0.0/24"}"#, &[r#""10.0.0.9""#], &[r#""10.0.1.9""#, r#""::1""#]),
    ];
    for (rule, admitted, refused) in cases {
        let pattern = format!(r#"{{"data":{{"a":[{rule}]}}}}"#);
        for value in admitted.iter().chain(*refused) {
            let is_admitted = admits(&pattern, None, &format!(r#"{{"b":"\udc00","a":{value}}}"#));
            assert_eq!(is_admitted, admitted.contains(value), "{rule} on {value}");
        }
    }
}

#[test]
fn a_pattern_that_could_not_be_matched_as_meant_is_refused() {
    for (pattern, why) in [
        (r#"{"data":{"a":[1],"$or":[{"a":[2]},{"b":[3]}]}}"#, "at data.a: it has two conditions"),
        (r#"{"data":{"a":{"b":[1]},"a.b":[2]}}"#, "at data.a.b: it has two conditions"),
        (r#"{"data":{"id":[123456789012345678901234]}}"#, "at most 64 bits"),
    ] {
        let refusal = pattern.parse::<Filter>().unwrap_err().to_string();
        assert!(refusal.contains(why), "{refusal}");
    }
    assert!(admits(r#"{"data":{"$or":[{"a":[1]},{"a":[2]}]}}"#, None, r#"{"a":2}"#));
}

#[test]
fn two_fields_must_match_in_the_same_element_and_dots_spell_a_path() {
    let pattern = r#"{"data":{"a":{"x":[1]},"$or":[{"a.y":[2]},{"z":[3]}]}}"#;
    assert!(admits(pattern, None, r#"{"a":[{"x":0},{"x":1,"y":2}]}"#));
    assert!(!admits(pattern, None, r#"{"a":[{"x":1},{"y":2}]}"#));
    assert!(admits(pattern, None, r#"{"a.x":1,"a":{"y":2}}"#));
}

#[test]
fn data_that_is_not_json_fails_only_what_names_it() {
    let missing = r#"{"data":{"a":[{"exists":false}]}}"#;
    let deep = "[".repeat(1 << 20);
    for data in ["", "text", "1", "{", "{} x", "{'b':1}", &deep] {
        assert!(!admits(missing, None, data), "{data:.9}");
        assert!(admits(r#"{"$or":[{"partitionKey":["k"]},{"data":{"a":[1]}}]}"#, Some("k"), data));
    }
    assert!(admits(missing, None, "\u{feff} {}\r\n"));
    assert!(admits(r#"{"partitionKey":[{"exists":false}]}"#, None, ""));
}

#[test]
fn the_last_of_many_alternatives_counts_like_the_first() {
    let any = |name: &str| Vec::from_iter((0..20).map(|it| json!({ name: [it] })));
    let pattern = json!({"data": {"$or": any("a"), "b": {"$or": any("c")}}}).to_string();
    assert!(admits(&pattern, None, r#"{"a":19,"b":{"c":19}}"#));
    assert!(!admits(&pattern, None, r#"{"a":19,"b":{"c":20}}"#));
}

#[test]
fn a_bad_pattern_is_refused_with_its_place() {
    let ors = json!({"$or": Vec::from_iter((0..11).map(|it| json!({"a": [it]})))});
    for (pattern, words) in [
        (r#"{"data":{"a":[1],}}"#.into(), "line 1 column 18"),
        ("{}".into(), "at least one field"),
        (r#"{"type":["order"]}"#.into(), "at type: a pattern has only data"),
        (r#"{"partitionkey":["a"]}"#.into(), "did you mean partitionKey?"),
        (r#"{"Pattern":"{}"}"#.into(), "only the pattern"),
        (r#"{"data":["a"]}"#.into(), "at data: expected an object"),
        (r#"{"data":{"a":"b"}}"#.into(), r#"at data.a: expected a list, such as ["b"]"#),
        (r#"{"data":{"a":{"b":[]}}}"#.into(), "at data.a.b: an empty list"),
        (r#"{"data":{"a":[{"prefx":"b"}]}}"#.into(), "did you mean prefix?"),
        (r#"{"data":{"a":[{"numeric":[">","1"]}]}}"#.into(), "numeric takes"),
        (r#"{"data":{"a":[{"numeric":[">",2,"<",1]}]}}"#.into(), "numeric takes"),
        (r#"{"data":{"a":[{"wildcard":"a**"}]}}"#.into(), "two stars"),
        (r#"{"data":{"a":[{"anything-but":[]}]}}"#.into(), "anything-but takes"),
        (json!({"data": {"x": ors, "y": ors, "z": ors}}).to_string(), "1000 combinations"),
        (json!({"data": {"a": ["b".repeat(4096)]}}).to_string(), "4096 characters"),
        (json!({"data": {".".repeat(40): [1]}}).to_string(), "32 fields deep"),
    ] {
        let error = pattern.parse::<Filter>().unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

/// A record with one element chosen from each array: its leaves, by their paths.
type Flat = BTreeMap<String, Value>;

/// The reference: every choice of elements is spelled out, and the pattern is tried on each.
fn flatten(path: &str, value: &Value) -> Vec<Flat> {
    match value {
        Value::Array(all) if all.is_empty() => vec![Flat::new()],
        Value::Array(all) => all.iter().flat_map(|it| flatten(path, it)).collect(),
        Value::Object(fields) => fields.iter().fold(vec![Flat::new()], |so_far, (name, value)| {
            let choices = flatten(&format!("{path}.{name}"), value);
            let join = |one: &Flat, other: &Flat| one.clone().into_iter().chain(other.clone());
            let with_each = |one| choices.iter().map(move |other| join(one, other).collect());
            so_far.iter().flat_map(with_each).collect()
        }),
        leaf => vec![[(path.into(), leaf.clone())].into()],
    }
}

fn holds(path: &str, pattern: &Value, record: &Flat) -> bool {
    let Some(fields) = pattern.as_object() else {
        return pattern.as_array().unwrap().iter().any(|rule| meets(rule, record.get(path)));
    };
    fields.iter().all(|(name, inner)| match name.as_str() {
        "$or" => inner.as_array().unwrap().iter().any(|it| holds(path, it, record)),
        _ => holds(&format!("{path}.{name}"), inner, record),
    })
}

fn meets(rule: &Value, value: Option<&Value>) -> bool {
    let Some((name, operand)) = rule.as_object().and_then(|it| it.iter().next()) else {
        return value == Some(rule);
    };
    let text = value.and_then(Value::as_str).zip(operand.as_str());
    match name.as_str() {
        "exists" => *operand == value.is_some(),
        "anything-but" => value.is_some() && !meets(operand, value),
        "prefix" => text.is_some_and(|(text, it)| text.starts_with(it)),
        "suffix" => text.is_some_and(|(text, it)| text.ends_with(it)),
        "equals-ignore-case" => text.is_some_and(|(text, it)| text.eq_ignore_ascii_case(it)),
        "wildcard" => text.is_some_and(|(text, it)| globs(it, text)),
        _ => value.and_then(Value::as_i64).is_some_and(|number| {
            let bound = operand[1].as_i64().unwrap();
            let sign = ["<", "=", ">"][((number - bound).signum() + 1) as usize];
            operand[0].as_str().unwrap().contains(sign)
        }),
    }
}

fn globs(wildcard: &str, text: &str) -> bool {
    match wildcard.split_at_checked(1) {
        None => text.is_empty(),
        Some(("*", rest)) => (0..=text.len()).any(|skip| globs(rest, &text[skip..])),
        Some((first, rest)) => text.strip_prefix(first).is_some_and(|text| globs(rest, text)),
    }
}

fn leaves() -> impl Strategy<Value = Value> + Clone {
    let text = prop::sample::select(vec!["", "x", "X", "xy", "yx", "xyx"]).prop_map(Value::from);
    prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        (0..3).prop_map(Value::from),
        text
    ]
}

fn object(values: impl Strategy<Value = Value>, least: usize) -> impl Strategy<Value = Value> {
    prop::collection::btree_map("[ab]", values, least..3).prop_map(|it| json!(it))
}

fn records() -> impl Strategy<Value = Value> {
    let values = leaves().prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            object(inner, 0)
        ]
    });
    object(values, 0)
}

fn patterns() -> impl Strategy<Value = Value> {
    let like = prop_oneof![
        ("prefix|suffix|equals-ignore-case", "[xy]{0,2}").prop_map(|(name, it)| json!({name: it})),
        r"\*?([xy]\*?){0,3}".prop_map(|it| json!({"wildcard": it})),
    ]
    .boxed();
    let rule = prop_oneof![
        leaves(),
        like.clone(),
        prop_oneof![leaves(), like].prop_map(|it| json!({"anything-but": it})),
        any::<bool>().prop_map(|it| json!({"exists": it})),
        ("[<>]=?|=", 0..3).prop_map(|(sign, it)| json!({"numeric": [sign, it]})),
    ];
    let rules = prop::collection::vec(rule, 1..4).prop_map(Value::from).boxed();
    object(rules.clone(), 1).prop_recursive(3, 8, 2, move |inner| {
        let fields = prop_oneof![rules.clone(), inner.clone()];
        let fields = prop::collection::btree_map(r"[ab]|a\.[ab]", fields, 1..3);
        (fields, prop::option::of(prop::collection::vec(inner, 2))).prop_map(|(mut fields, or)| {
            fields.extend(or.map(|it| ("$or".to_owned(), json!(it))));
            json!(fields)
        })
    })
}

/// JSON whose strings are full of what means something outside one.
fn awkward() -> impl Strategy<Value = Value> {
    let text = r#"[\\"\[\]{},: a\n]{0,70}"#;
    prop_oneof![leaves(), text.prop_map(Value::from)].prop_recursive(4, 30, 5, move |inner| {
        let object = prop::collection::btree_map(text, inner.clone(), 0..5);
        prop_oneof![
            prop::collection::vec(inner, 0..5).prop_map(Value::from),
            object.prop_map(|it| json!(it))
        ]
    })
}

fn names_each_field_once(pattern: &Value) -> bool {
    let filter = Filter::new(json!({"data": pattern}));
    !filter.is_err_and(|refusal| refusal.to_string().contains("two conditions"))
}

proptest! {
    #[test]
    fn a_field_is_found_after_any_value_and_nothing_is_admitted_unless_it_is_json(
        before in awkward(),
        cut in any::<(prop::sample::Index, bool)>(),
    ) {
        let pattern = r#"{"data":{"z":[1],"b":{"a":[{"exists":false},{"exists":true}]}}}"#;
        let whole = json!({"a": before, "b": before, "z": 1});
        let mut json = if cut.1 { whole.to_string() } else { format!("{whole:#}") };
        assert!(admits(pattern, None, &json), "{json}");
        json.remove(cut.0.index(json.len()));
        assert!(!admits(pattern, None, &json) || serde_json::from_str::<Value>(&json).is_ok(), "{json}");
    }

    #[test]
    fn the_matcher_agrees_with_the_reference(
        patterns in prop::collection::vec(patterns().prop_filter("refused", names_each_field_once), 1..3),
        records in prop::collection::vec(records(), 40),
    ) {
        let filters = patterns.iter().map(|it| Filter::new(json!({"data": it})).unwrap());
        let matcher = Matcher::new(&filters.collect::<Vec<_>>());
        for record in records {
            let any_holds = |flat: &Flat| patterns.iter().any(|it| holds("", it, flat));
            let expected = flatten("", &record).iter().any(any_holds);
            assert_eq!(matcher.admits(None, format!("{record:#}").as_bytes()), expected, "{record}");
        }
    }
}
