//! Keeps credentials out of everything that torchup prints or stores.

use std::path::Path;
use std::sync::{LazyLock, PoisonError, RwLock};

use regex::{Captures, Regex};

const MASK: &str = "****";
/// Shorter values, such as `1` or `true`, would mask ordinary words.
const MIN_SECRET_LEN: usize = 6;
/// A variable usually holds a credential if one of these is a word of its name.
const SECRET_WORDS: [&str; 8] = [
    "TOKEN",
    "SECRET",
    "PASSWORD",
    "PASSWD",
    "KEY",
    "APIKEY",
    "CREDENTIALS",
    "PAT",
];

/// This matches the user and password of a URL.
static URL_USER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"://([^\s/"`]+)@"#).expect("a valid pattern"));
/// This matches a query parameter that holds a credential, and captures all but its value.
static URL_QUERY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i-u)([?&][\w-]*(?:token|sig|signature|key|secret|password|credential|auth)=)(?u:[^\s&#"'`)]+)"#)
        .expect("a valid pattern")
});
/// [`redact`] masks these values. The list is global so that no message can be made without it.
static SECRETS: RwLock<Vec<String>> = RwLock::new(Vec::new());

/// Has [`redact`] mask a variable's value if it is a secret.
pub fn mask_variable(name: &str, value: &str) {
    if !is_secret(name, value) {
        return;
    }
    let mut secrets = SECRETS.write().unwrap_or_else(PoisonError::into_inner);
    if !secrets.iter().any(|known| known == value) {
        secrets.push(value.to_owned());
    }
}

/// Returns `text` with the secret values among these variables masked. It changes nothing global.
pub fn mask_values(
    text: &str,
    variables: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
) -> String {
    let mut secrets = Vec::new();
    for (name, value) in variables {
        if is_secret(name.as_ref(), value.as_ref()) {
            secrets.push(value.as_ref().to_owned());
        }
    }
    replace_secrets(text.to_owned(), &secrets)
}

/// Says whether a variable of this name usually holds a credential.
pub fn is_secret_name(name: &str) -> bool {
    name.split('_').any(is_secret_word)
}

fn is_secret_word(word: &str) -> bool {
    SECRET_WORDS
        .iter()
        .any(|secret| word.eq_ignore_ascii_case(secret))
}

/// A variable such as TOKEN_FILE holds a path, which is no secret and may be needed in a message.
fn is_secret(name: &str, value: &str) -> bool {
    is_secret_name(name) && value.len() >= MIN_SECRET_LEN && !Path::new(value).exists()
}

/// Masks the user and the signed query parts of URLs, and the values of secret variables.
pub fn redact(text: &str) -> String {
    let text = mask_urls(text);
    let secrets = SECRETS.read().unwrap_or_else(PoisonError::into_inner);
    replace_secrets(text, &secrets)
}

fn mask_urls(text: &str) -> String {
    // These two tests save most runs the time that it takes to compile the patterns.
    if !text.contains("://") {
        return text.to_owned();
    }
    let text = URL_USER.replace_all(text, mask_user);
    if !text.contains('?') {
        return text.into_owned();
    }
    URL_QUERY
        .replace_all(&text, format!("${{1}}{MASK}"))
        .into_owned()
}

fn mask_user(found: &Captures) -> String {
    // Everyone reaches a Git host over SSH as the user `git`.
    if &found[1] == "git" {
        found[0].to_owned()
    } else {
        format!("://{MASK}@")
    }
}

fn replace_secrets(mut text: String, secrets: &[String]) -> String {
    let mut present: Vec<&String> = secrets
        .iter()
        .filter(|secret| text.contains(secret.as_str()))
        .collect();
    // The longest goes first, or a secret that contains another would be masked only in part.
    present.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    for secret in present {
        text = text.replace(secret.as_str(), MASK);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_credentials_in_urls() {
        assert_eq!(
            redact("at https://user:p@ss@a.example/simple/"),
            "at https://****@a.example/simple/"
        );
        assert_eq!(
            redact("git+https://ghp_abc@a.example/r.git@v1"),
            "git+https://****@a.example/r.git@v1"
        );
        assert_eq!(
            redact("http://a.example/x?v=1&X-Amz-Signature=f00"),
            "http://a.example/x?v=1&X-Amz-Signature=****"
        );
    }

    #[test]
    fn leaves_plain_urls() {
        for url in [
            "ssh://git@a.example/r.git",
            "https://a.example/r.git@main",
            "x @ file:///a/b@c",
        ] {
            assert_eq!(redact(url), url);
        }
    }

    #[test]
    fn secret_names_are_whole_words() {
        assert!(is_secret_name("HF_TOKEN") && is_secret_name("UV_INDEX_CORP_PASSWORD"));
        assert!(!is_secret_name("TOKENIZERS_PARALLELISM") && !is_secret_name("PATH"));
    }

    #[test]
    fn masking_given_values_changes_nothing_global() {
        let variables = [("HF_TOKEN", "hf_abcdef"), ("MODEL", "resnet50")];
        assert_eq!(
            mask_values("hf_abcdef resnet50", variables),
            "**** resnet50"
        );
        assert_eq!(redact("hf_abcdef"), "hf_abcdef");
    }
}
