use fastrand::Rng;
use serde_json::{Value, json};

use super::*;

fn parse<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> (Vec<Entry>, Result<(), ListError>) {
    let (mut parser, mut entries) = (ListParser::default(), Vec::new());
    let fed = chunks
        .into_iter()
        .try_for_each(|chunk| parser.feed(chunk, &mut |entry| entries.push(entry)));
    (entries, fed.and_then(|()| parser.finish()))
}

fn split<'a>(rng: &mut Rng, mut bytes: &'a [u8]) -> Vec<&'a [u8]> {
    let longest = [1, 7, 300][rng.usize(..3)];
    let mut chunks = Vec::new();
    while !bytes.is_empty() {
        let (chunk, rest) = bytes.split_at(rng.usize(0..=longest).min(bytes.len()));
        chunks.push(chunk);
        bytes = rest;
    }
    chunks
}

fn awkward_text(rng: &mut Rng) -> String {
    let pieces = [
        "\"",
        "\\",
        "{",
        "}",
        "[",
        "]",
        ",",
        ":",
        "é",
        "\n",
        "\"requestId\":\"1\"",
        "x",
    ];
    (0..rng.usize(..6))
        .map(|_| pieces[rng.usize(..pieces.len())])
        .collect()
}

/// Nested values whose keys and text look like the fields that matter.
fn noise(rng: &mut Rng, depth: u8) -> Value {
    match rng.u8(..if depth == 0 { 3 } else { 5 }) {
        0 => json!(awkward_text(rng)),
        1 => json!(-1.5e-7 * rng.f64()),
        2 => Value::Null,
        3 => (0..rng.usize(..3)).map(|_| noise(rng, depth - 1)).collect(),
        _ => {
            json!({"requestId": noise(rng, depth - 1), "expirationTimeMs": 1, awkward_text(rng): noise(rng, depth - 1)})
        }
    }
}

fn random_list(rng: &mut Rng) -> (Vec<u8>, Vec<Entry>) {
    let (values, entries): (Vec<_>, Vec<_>) = (0..rng.usize(..4))
        .map(|_| {
            let (id, host, table) = (rng.u64(..).to_string(), awkward_text(rng), awkward_text(rng));
            let (submitted, expires, bytes) = (rng.i64(..), rng.i64(..), rng.u64(..));
            let value = json!({
                "a": noise(rng, 3), "requestId": id, "requestIdle": 1, "submissionTimeMs": submitted, "expirationTimeMs": expires,
                "bytesWritten": bytes, "brokerId": host, "brokerHost": host, "tablesQueried": [table], "traceInfo": noise(rng, 3),
            });
            let entry = Entry {
                id: ResponseId::parse(&id),
                broker: Some(BrokerId::of(&host)),
                submitted_ms: Some(submitted),
                expires_ms: Some(expires),
                bytes: Some(bytes),
                broker_host: Some(host),
                tables: Some(vec![table]),
            ..Entry::default()};
            (value, entry)
        })
        .unzip();
    let write = if rng.bool() {
        serde_json::to_vec
    } else {
        serde_json::to_vec_pretty
    };
    (write(&values).unwrap(), entries)
}

#[test]
fn any_split_of_the_bytes_gives_the_same_entries() {
    for seed in 0..2000 {
        let rng = &mut Rng::with_seed(seed);
        let (bytes, entries) = random_list(rng);
        assert_eq!(parse(split(rng, &bytes)), (entries, Ok(())), "seed {seed}");
    }
}

#[test]
fn damaged_input_never_panics_and_reads_the_same_however_it_is_split() {
    for seed in 0..4000 {
        let rng = &mut Rng::with_seed(seed);
        let (mut bytes, _) = random_list(rng);
        for _ in 0..rng.usize(1..6) {
            let at = rng.usize(..bytes.len());
            bytes[at] = if rng.bool() {
                rng.u8(..)
            } else {
                b"\"\\{}[],:"[rng.usize(..8)]
            };
        }
        assert_eq!(
            parse(split(rng, &bytes)),
            parse([&bytes[..]]),
            "seed {seed}"
        );
    }
}

#[test]
fn no_prefix_of_a_list_passes_for_the_whole() {
    for seed in 0..20 {
        let (bytes, _) = random_list(&mut Rng::with_seed(seed));
        for length in 1..bytes.len() {
            assert_eq!(
                parse([&bytes[..length]]).1,
                Err(ListError::CutOff),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn what_is_not_pinots_list_is_refused() {
    assert_eq!(parse([&b"\n<html>"[..]]).1, Err(ListError::Html));
    for text in [
        "",
        "{}",
        "[1]",
        "[[]]",
        r#"[{"name":"x"}]"#,
        "[] []",
        r#"[{"requestId":"1"},]"#,
    ] {
        assert_eq!(
            parse([text.as_bytes()]).1,
            Err(ListError::NotPinot),
            "{text}"
        );
    }
}

#[test]
fn a_field_that_is_unreadable_or_said_twice_is_unknown() {
    let text = br#"[{"requestId":"1","requestId":"2","submissionTimeMs":"5","expirationTimeMs":1.5,"bytesWritten":-1,"tablesQueried":"t"}]"#;
    assert_eq!(
        parse([&text[..]]),
        (
            vec![Entry {
                tables: None,
                ..Entry::default()
            }],
            Ok(())
        )
    );
}

#[test]
fn a_huge_entry_is_read_without_being_held_and_an_endless_one_is_refused() {
    let megabyte = vec![b'x'; 1 << 20];
    let list = |megabytes| {
        let trace = std::iter::repeat_n(&megabyte[..], megabytes);
        parse(
            [&br#"[{"traceInfo":""#[..]]
                .into_iter()
                .chain(trace)
                .chain([&br#"","requestId":"7"}]"#[..]]),
        )
    };
    assert_eq!(
        list(8),
        (
            vec![Entry {
                id: ResponseId::parse("7"),
                ..Entry::default()
            }],
            Ok(())
        )
    );
    assert_eq!(list(65).1, Err(ListError::EndlessEntry));
}
