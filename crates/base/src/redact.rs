//! Keeps credentials out of everything that torchup prints or stores.

use std::sync::{LazyLock, PoisonError, RwLock};

use regex::{Captures, Regex};

const MASK: &str = "****";
/// Shorter values, such as `1` or `true`, would mask ordinary words.
const MIN_SECRET_LEN: usize = 6;

static URL_USER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"://([^\s/"`]+)@"#).expect("a valid pattern"));
static URL_QUERY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i-u)([?&][\w-]*(?:token|sig|signature|key|secret|password|credential|auth)=)(?u:[^\s&#"'`)]+)"#)
        .expect("a valid pattern")
});
static SECRETS: LazyLock<RwLock<Vec<String>>> = LazyLock::new(|| {
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    RwLock::new(
        variables
            .filter(|(name, value)| is_secret(name, value))
            .map(|(_, value)| value)
            .collect(),
    )
});

/// A variable such as TOKEN_FILE holds a path, which is no secret and may be needed in a message.
fn is_secret(name: &str, value: &str) -> bool {
    is_secret_name(name) && value.len() >= MIN_SECRET_LEN && !std::path::Path::new(value).exists()
}

/// Has [`redact`] treat a child's variable like one of this process's own.
pub fn mask_variable(name: &str, value: &str) {
    if is_secret(name, value) {
        SECRETS
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .push(value.into());
    }
}

/// Whether a variable of this name usually holds a credential.
pub fn is_secret_name(name: &str) -> bool {
    const WORDS: [&str; 8] = [
        "TOKEN",
        "SECRET",
        "PASSWORD",
        "PASSWD",
        "KEY",
        "APIKEY",
        "CREDENTIALS",
        "PAT",
    ];
    name.split('_')
        .any(|word| WORDS.iter().any(|secret| word.eq_ignore_ascii_case(secret)))
}

/// Masks the user and signed query parts of URLs, and the values of this process's secret variables.
pub fn redact(text: &str) -> String {
    let mut text = text.to_owned();
    if text.contains("://") {
        text = URL_USER
            .replace_all(&text, |url: &Captures| match &url[1] {
                "git" => url[0].to_owned(),
                _ => format!("://{MASK}@"),
            })
            .into_owned();
        if text.contains('?') {
            text = URL_QUERY
                .replace_all(&text, format!("${{1}}{MASK}"))
                .into_owned();
        }
    }
    for secret in SECRETS
        .read()
        .unwrap_or_else(PoisonError::into_inner)
        .iter()
    {
        if text.contains(secret) {
            text = text.replace(secret, MASK);
        }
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
}
