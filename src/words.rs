//! Small pieces of wording that sentences and commands share.

use std::borrow::Cow;

use jiff::Timestamp;

/// One word of a shell command, quoted if it needs to be.
pub fn quote(word: &str) -> Cow<'_, str> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_./:=@+,".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r"'\''")).into()
}

/// How long before `now` that was, roughly: `42s`, `39m`, `5h 12m`, `3d`.
pub fn age(then: Timestamp, now: Timestamp) -> String {
    match now.duration_since(then).as_secs().max(0) {
        s @ ..60 => format!("{s}s"),
        s @ ..3_600 => format!("{}m", s / 60),
        s @ ..172_800 => format!("{}h {}m", s / 3_600, s % 3_600 / 60),
        s => format!("{}d", s / 86_400),
    }
}

pub fn instant(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

/// `1 lock`, `2 locks`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The few of `names` that are most like `wanted`, for a hint.
pub fn nearest(mut names: Vec<String>, wanted: &str) -> String {
    tflatch_core::nearest_first(&mut names, wanted);
    names.dedup();
    names.truncate(5);
    names.join(", ")
}
