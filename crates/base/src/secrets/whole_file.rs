//! Finds credentials in the text of a whole file.
//!
//! Source code is full of words such as `password=`, so only what is almost surely real counts here.

use super::redact::reveals_masked_secret;
use super::urls::secrets_in_urls;
use super::values::{reveals, tokens_in};

/// Says whether `text` has a private key, a service's token, the value of one of the user's secret
/// variables, or a URL whose password is more than a plain word.
pub fn has_real_credential(text: &str) -> bool {
    has_private_key(text)
        || tokens_in(text).any(|token| is_real_token(text, token))
        || reveals_masked_secret(text)
        || real_logins(text).any(|secret| reveals(text, secret))
}

/// Says whether any URL in `text` has a login that is written out, and not taken from a variable.
pub fn has_login_in_url(text: &str) -> bool {
    real_logins(text).next().is_some()
}

fn has_private_key(text: &str) -> bool {
    // In JSON, a key is one line whose line breaks are escaped.
    if text.contains("PRIVATE KEY-----\\n") {
        return true;
    }
    // A line that has both markers is taken for a pattern or an example.
    text.lines().any(|line| {
        line.contains("-----BEGIN") && line.contains("PRIVATE KEY") && !line.contains("-----END")
    })
}

/// Says whether this only stands for a secret, as `${TOKEN}` and `<password>` do.
fn is_placeholder(secret: &str) -> bool {
    secret.starts_with(['$', '{', '<', '*', '%'])
}

fn real_logins(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || "\"'`".contains(c))
        .filter(|word| word.contains("://"))
        .flat_map(secrets_in_urls)
        .filter(|secret| !is_placeholder(secret))
}

fn is_real_token(text: &str, token: &str) -> bool {
    // Any JSON in base64 begins like this, and only a JSON Web Token has two such parts.
    if token.starts_with("eyJ") {
        return text.contains(&format!("{token}.eyJ"));
    }
    // An example is padded with one letter, or says that it is one.
    !token.to_lowercase().contains("xxxx") && !token.contains("EXAMPLE")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn real_credentials_are_found_and_examples_are_not() {
        let token = format!("hf_{}", "aB3".repeat(11));
        for text in [
            &format!("login('{token}')"),
            "-----BEGIN OPENSSH PRIVATE KEY-----\nabc",
            r#"{"key": "-----BEGIN PRIVATE KEY-----\nabc\n-----END PRIVATE KEY-----\n"}"#,
            "url = 'https://ada:s3cr3t-42@example.org/simple'",
        ] {
            assert!(has_real_credential(text), "{text}");
        }
        for text in [
            "connect(password=password)",
            "export HF_TOKEN=hf_xxxxxxxxxxxxxxxxxxxxxxxx",
            "postgres://user:password@localhost/db",
            "https://ada:${INDEX_TOKEN}@example.org/simple",
            "lib @ git+https://example.org/lib.git@v1.2",
            "data:application/json;base64,eyJ2ZXJzaW9uIjozLCJmaWxl",
        ] {
            assert!(!has_real_credential(text), "{text}");
        }
        assert!(has_login_in_url("https://ada:password@example.org/simple"));
        assert!(!has_login_in_url("git+ssh://git@example.org/lib.git@v1"));
    }
}
