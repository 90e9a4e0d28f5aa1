//! Properties of the lock-record parser, which reads whatever anyone has stored on a server.

use jiff::Timestamp;
use jiff::tz::Offset;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Map, Value, json};
use tflatch_core::{Actor, Record, Who, without_secrets};

/// No other part of a generated text has capitals.
const SECRET: &str = "[A-Z]{1,6}";
const HOST: &str = r"([a-z]{1,8}(\.[a-z]{2,4})?|\[::1\])(:[0-9]{2,5})?";
const PATH: &str = "(/[a-z0-9.@:_%é-]{1,8}){0,3}";

fn time() -> impl Strategy<Value = Timestamp> {
    (1..4_000_000_000_i64, 0..1_000_000_000).prop_map(|(seconds, nanos)| Timestamp::new(seconds, nanos).unwrap())
}

fn record() -> impl Strategy<Value = Record> {
    let (text, plain) = (|| prop::option::of("(?s).{1,20}"), || prop::option::of("(?s)[^?:]{1,20}"));
    ("(?s).{1,40}", text(), plain(), text(), text(), prop::option::of(time()), plain()).prop_map(
        |(id, operation, info, who, version, created, path)| Record {
            id,
            operation,
            info,
            who,
            version,
            created,
            path,
        },
    )
}

/// As Go writes it, on a machine `quarters` of an hour from UTC.
fn fields(record: &Record, quarters: i32) -> Map<String, Value> {
    let offset = Offset::from_seconds(quarters * 900).unwrap();
    let created = record.created.map(|time| time.display_with_offset(offset).to_string());
    let Record { id, operation, info, who, version, path, .. } = record.clone();
    [
        ("ID", Some(id)),
        ("Operation", operation),
        ("Info", info),
        ("Who", who),
        ("Version", version),
        ("Created", created.or(Some("0001-01-01T00:00:00Z".into()))),
        ("Path", path),
    ]
    .into_iter()
    .map(|(name, value)| (name.to_owned(), value.unwrap_or_default().into()))
    .collect()
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![Just(json!(null)), any::<i64>().prop_map(Value::from), ".{0,30}".prop_map(Value::from)];
    leaf.prop_recursive(2, 8, 3, |inner| prop::collection::vec(inner, 0..3).prop_map(Value::from))
}

/// A URL or a signed path with a secret somewhere in it.
fn secret_url() -> impl Strategy<Value = String> {
    let password = format!("[a-z]{{0,5}}:{SECRET}([/?#@:=+]{SECRET}){{0,3}}@");
    let query =
        format!(r"\?([a-z]{{1,3}}=[a-z@/:]{{1,4}}&){{0,2}}(sig|Sig)={SECRET}(&next=https://[a-z]{{3}}/{SECRET})?");
    let forms = [
        format!("[a-z]{{2,8}}://{password}{HOST}{PATH}({query})?"),
        format!("[a-z]{{2,8}}://{SECRET}@{HOST}{PATH}"),
        format!("[a-z]{{2,8}}://{HOST}{PATH}{query}"),
        format!("[a-z]{{1,8}}{PATH}{query}"),
    ];
    prop::string::string_regex(&forms.join("|")).unwrap()
}

fn text_with_secrets() -> impl Strategy<Value = String> {
    let part =
        ("[a-z(\"=]{0,5}", secret_url(), "[ \t\n\u{a0}]|\r\n").prop_map(|(before, url, after)| before + &url + &after);
    prop::collection::vec(part, 1..4).prop_map(|parts| parts.concat())
}

fn has_secret(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_uppercase())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_record_is_read_back_however_it_was_saved(
        record in record(),
        quarters in -48..56,
        (lower_case, pretty, bom) in any::<(bool, bool, bool)>(),
        unknown in any_json(),
    ) {
        let respell = |(name, value): (String, Value)| (if lower_case { name.to_lowercase() } else { name }, value);
        let json: Value = fields(&record, quarters).into_iter().map(respell).chain([("Later".into(), unknown)]).collect();
        let text = if pretty { format!("{json:#}\n").replace('\n', "\r\n") } else { json.to_string() };
        let text = if bom { format!("\u{feff}{text}") } else { text };
        prop_assert_eq!(Record::parse(text.as_bytes()), Some(record));
    }

    #[test]
    fn a_record_cut_short_is_no_record(record in record(), cut in any::<prop::sample::Index>()) {
        let bytes = serde_json::to_vec(&fields(&record, 0)).unwrap();
        prop_assert_eq!(Record::parse(&bytes[..cut.index(bytes.len())]), None);
    }

    #[test]
    fn a_damaged_record_has_an_id_or_is_none(record in record(), damage in any::<Vec<(prop::sample::Index, u8)>>(), most in 1..4usize) {
        let mut bytes = serde_json::to_vec(&fields(&record, 0)).unwrap();
        for (at, byte) in damage.into_iter().take(most) {
            *at.get_mut(&mut bytes) = byte;
        }
        prop_assert!(Record::parse(&bytes).is_none_or(|record| !record.id.is_empty()));
    }

    #[test]
    fn a_field_of_another_type_is_unknown_and_spoils_no_other(record in record(), odd in any_json()) {
        let mut fields = fields(&record, 0);
        fields.extend([("Who".to_owned(), json!([odd])), ("Created".to_owned(), odd)]);
        let parsed = Record::parse(&serde_json::to_vec(&fields).unwrap());
        prop_assert_eq!(parsed, Some(Record { who: None, created: None, ..record }));
    }

    #[test]
    fn a_takeover_keeps_the_id_and_names_its_writer(id in ".{1,40}", user in ".{0,9}", host in "[^@]{0,9}", pid: u32, now in time()) {
        let actor = Actor { who: format!("{user}@{host}"), pid };
        let record = Record::parse(Record::releasing_json(&id, &actor, now).as_bytes()).unwrap();
        prop_assert_eq!((&record.id, record.releaser(), record.created), (&id, Some(pid), Some(now)));
        prop_assert_eq!(record.who.as_deref().map(Who::parse), Some(Who { user: &user, host: &host }));
    }

    #[test]
    fn no_secret_in_a_url_survives(text in text_with_secrets()) {
        prop_assert!(!has_secret(&without_secrets(&text)), "{:?}", without_secrets(&text));
        let record = Record::parse(json!({"ID": "a", "Path": text, "Info": text}).to_string().as_bytes()).unwrap();
        prop_assert!(![record.path, record.info].iter().flatten().any(|field| has_secret(field)));
    }

    #[test]
    fn a_second_url_in_one_word_is_cleaned_too(first in "https://[a-z]{1,8}/[a-z]{0,4}[,;]", second in secret_url()) {
        prop_assert!(!has_secret(&without_secrets(&(first + &second))));
    }

    #[test]
    fn the_place_in_a_url_and_the_text_around_it_are_kept(
        words in "([a-z?@:/]{0,2}[ \n]){0,4}",
        place in prop::string::string_regex(&format!("https://{HOST}{PATH}")).unwrap(),
        query in "(\\?sv=1&sig=[A-Z]{4})?",
    ) {
        prop_assert_eq!(without_secrets(&format!("{words}{place}{query} {words}")), format!("{words}{place} {words}"));
    }

    #[test]
    fn cleaning_any_text_only_ever_removes(text in "(?s)(.|://|[@?:/\\[]|sig=){0,30}") {
        let mut rest = text.chars();
        prop_assert!(without_secrets(&text).chars().all(|kept| rest.any(|c| c == kept)));
    }
}
