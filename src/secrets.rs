//! Keeps secrets that were typed on the command line out of anything that repeats it.

use std::sync::LazyLock;

const MASK: &str = "***";

static STRAYS: LazyLock<Vec<String>> =
    LazyLock::new(|| strays(std::env::args_os().map(|word| word.to_string_lossy().into_owned())));

/// An argument with its secret masked, whether it is an address, a `NAME=VALUE` or a flag with either.
pub fn masked(argument: &str) -> String {
    if STRAYS.iter().any(|stray| stray == argument) {
        return MASK.to_owned();
    }
    if argument.starts_with('-') {
        let flag_end = if argument.starts_with("--") { argument.find('=').map(|at| at + 1) } else { Some(2) };
        return match flag_end.and_then(|end| argument.split_at_checked(end)) {
            Some((flag, _)) if is_secret_name(flag.trim_end_matches('=')) => format!("{flag}{MASK}"),
            Some((flag, value)) => format!("{flag}{}", masked_value(value)),
            None => argument.to_owned(),
        };
    }
    masked_value(argument)
}

/// The words that a space has parted from the name of a secret, as in `-c token= VALUE`.
fn strays(words: impl Iterator<Item = String>) -> Vec<String> {
    let words: Vec<_> = words.filter(|word| word != "=").collect();
    let wants_value = |word: &str| {
        is_secret_name(word.strip_suffix('=').unwrap_or(word)) && (word.ends_with('=') || !word.contains('='))
    };
    // Masking a flag or a short word would garble a usage message.
    let could_be_secret = |word: &str| word.len() >= 8 && !word.starts_with("--");
    words
        .windows(2)
        .filter(|pair| wants_value(&pair[0]) && could_be_secret(&pair[1]))
        .map(|pair| pair[1].clone())
        .collect()
}

fn masked_value(text: &str) -> String {
    match setting(text) {
        Some((name, value)) if is_secret_name(name) || holds_secret(value) => format!("{name}={MASK}"),
        _ if holds_secret(text) => match text.split_once("://") {
            Some((scheme, _)) if is_name(scheme) => format!("{scheme}://{MASK}"),
            _ => MASK.to_owned(),
        },
        _ => text.to_owned(),
    }
}

/// The name and value of a `-c NAME=VALUE`. Whatever reads one or repeats one must split it here.
pub fn setting(argument: &str) -> Option<(&str, &str)> {
    argument.split_once('=').map(|(name, value)| (name.trim(), value)).filter(|(name, _)| is_name(name))
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_lowercase())
        && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_')
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace('-', "_");
    ["_key", "token", "secret", "password", "certificate"].iter().any(|ending| name.ends_with(ending))
}

fn holds_secret(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    // A password may hold a bare `@` or `/`, so everything before the last `@` may be user information.
    let after_scheme = text.split_once("://").map_or(text.as_str(), |(_, rest)| rest);
    let has_password = after_scheme.rsplit_once('@').is_some_and(|(user, _)| user.contains(':'));
    let assigns = |word: &str| {
        text.match_indices(word)
            .any(|(at, _)| text[at + word.len()..].trim_start_matches([' ', '"']).starts_with(['=', ':']))
    };
    let is_key = text.ends_with("==") || text.contains("-----begin");
    has_password || is_key || ["password", "sig", "signature", "token", "secret", "_key"].into_iter().any(assigns)
}

#[cfg(test)]
mod tests {
    use super::{masked, strays};

    #[test]
    fn a_value_parted_from_its_name_is_still_a_secret() {
        let strays = |line: &str| strays(line.split(' ').map(str::to_owned));
        for line in ["-c token= hunter22", "-c token = hunter22", "-c access_key hunter22", "--password hunter22"] {
            assert_eq!(strays(line), ["hunter22"], "{line}");
        }
        for line in ["-c token=x envs/prod", "-c key=my_token envs/prod", "-c token= --dry-run", "-c key= envs/prod"] {
            assert!(strays(line).is_empty(), "{line}");
        }
    }

    #[test]
    fn secrets_are_masked_in_every_form_of_argument() {
        for (argument, shown) in [
            ("access_key=hunter2", "access_key=***"),
            (" secret_key = hunter2", "secret_key=***"),
            ("SECRET_KEY = hunter2", "***"),
            ("conn_str=host=db sslinline=true sslkey='-----BEGIN PRIVATE KEY-----\nhunter2'", "conn_str=***"),
            ("-csas_token=hunter2", "-csas_token=***"),
            ("--backend-config=client_secret=hunter2", "--backend-config=client_secret=***"),
            ("--access-key=hunter2", "--access-key=***"),
            ("conn_str=host=db password = hunter2", "conn_str=***"),
            ("https_proxy=http://me:hunter2@proxy", "https_proxy=***"),
            ("assume_role_with_web_identity={web_identity_token=\"hunter2\"}", "assume_role_with_web_identity=***"),
            ("postgres://me:hun/ter@2@db/x", "postgres://***"),
            ("https://a.blob.core.windows.net/c/k?sv=1&sig=hunter2", "https://***"),
            ("SHVudGVyMg==", "***"),
        ] {
            assert_eq!(masked(argument), shown);
        }
    }

    #[test]
    fn everything_else_is_kept() {
        for argument in ["key=prod.tfstate", "postgres://me@db:5432/x?sslmode=disable", "envs/secrets", "--yes", "-"] {
            assert_eq!(masked(argument), argument);
        }
    }
}
