//! Masks credentials in the text that torchup shows or logs.

use std::path::Path;
use std::sync::{PoisonError, RwLock};

use super::names::is_secret_variable;
use super::urls::{MASK, mask_urls, strip_credentials};
use super::values::{credentials_in, is_plain_word, reveals, tokens_in};

/// Shorter values, such as `1` or `true`, would mask ordinary words.
const MIN_SECRET_LEN: usize = 6;

/// [`redact`] masks these values. The list is global so that no message can be made without it.
static SECRETS: RwLock<Vec<String>> = RwLock::new(Vec::new());

/// Has [`redact`] mask a variable's value if it is a secret, and the credentials within it.
pub fn mask_variable(name: &str, value: &str) {
    if is_secret_variable(name, value) {
        mask_secret(value);
    }
    mask_credentials_in(value);
}

/// Has [`redact`] mask the credentials within `text`, even where a tool quotes them alone.
pub fn mask_credentials_in(text: &str) {
    for credential in credentials_in(text) {
        // A URL's user is often a word such as `ubuntu`, which would vanish from every path.
        if !is_plain_word(credential) {
            mask_secret(credential);
        }
    }
}

/// Has [`redact`] mask a value that is known to be a secret.
pub fn mask_secret(value: &str) {
    let mut secrets = SECRETS.write().unwrap_or_else(PoisonError::into_inner);
    // A log is masked line by line, and a private key has many lines.
    for line in value.lines() {
        if is_worth_masking(line) && !secrets.iter().any(|known| known == line) {
            secrets.push(line.to_owned());
        }
    }
}

/// A variable such as TOKEN_FILE holds a path, which is no secret and may be needed in a message.
fn is_worth_masking(value: &str) -> bool {
    let is_path = value.contains('/') && Path::new(value).exists();
    value.len() >= MIN_SECRET_LEN && !is_path
}

/// Masks the logins and the signed query parts of URLs, tokens, and the values of secret variables.
pub fn redact(text: &str) -> String {
    let secrets = SECRETS.read().unwrap_or_else(PoisonError::into_inner);
    mask(text, secrets.iter().map(String::as_str).collect())
}

/// Works like [`redact`], but with these secrets in place of the global ones.
pub fn mask_values<'a>(text: &'a str, secrets: impl IntoIterator<Item = &'a str>) -> String {
    let mut secrets: Vec<&str> = secrets.into_iter().collect();
    secrets.retain(|secret| is_worth_masking(secret));
    mask(text, secrets)
}

/// Says whether `text` gives away one of the values that [`redact`] masks.
pub fn reveals_masked_secret(text: &str) -> bool {
    let secrets = SECRETS.read().unwrap_or_else(PoisonError::into_inner);
    secrets.iter().any(|secret| reveals(text, secret))
}

/// Returns a requirement as it may be stored. A token that is one of its address's folders cannot
/// be left out as a login can, so it is masked, and only the profile's own file has the address.
pub fn public_requirement(text: &str) -> String {
    let stripped = strip_credentials(text);
    if !stripped.contains("://") || stripped.contains("file://") {
        return stripped;
    }
    let known = SECRETS.read().unwrap_or_else(PoisonError::into_inner);
    let mut secrets: Vec<&str> = tokens_in(&stripped).collect();
    for secret in known.iter() {
        // `reveals` takes a short secret that names a folder for a coincidence. In a URL it is none.
        let is_folder =
            format!("{stripped}/").contains(&format!("/{secret}/")) && !is_plain_word(secret);
        if is_folder || reveals(&stripped, secret) {
            secrets.push(secret);
        }
    }
    let mut public = stripped.clone();
    for secret in secrets {
        public = public.replace(secret, MASK);
    }
    public
}

fn mask<'a>(text: &'a str, mut secrets: Vec<&'a str>) -> String {
    secrets.retain(|secret| text.contains(secret));
    secrets.extend(tokens_in(text));
    // The longest goes first, or a secret that contains another would be masked only in part.
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    let mut masked = text.to_owned();
    for secret in secrets {
        masked = masked.replace(secret, MASK);
    }
    mask_urls(&masked)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_password_of_a_url_is_masked_where_it_stands_alone() {
        mask_variable("INDEX", "http://me:made-up/pw@a.example/simple");
        assert_eq!(redact("bad port in me:made-up/pw"), "bad port in me:****");
    }

    #[test]
    fn a_token_is_masked_without_being_declared() {
        assert_eq!(redact("got 'hf_Made4Up4Made4Up4Made'"), "got '****'");
    }

    #[test]
    fn masking_given_values_changes_nothing_global() {
        assert_eq!(
            mask_values("hf_abcdef resnet50", ["hf_abcdef"]),
            "**** resnet50"
        );
        assert_eq!(redact("hf_abcdef"), "hf_abcdef");
    }
}
