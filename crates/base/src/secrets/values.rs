//! Finds credentials by their shape: tokens, connection strings, options and headers.

use std::path::Path;

use super::urls::{is_clearly_host, secrets_in_urls};

/// A word that begins with one of these is a token, if enough follows.
const TOKEN_PREFIXES: [&str; 16] = [
    "AIza",
    "ghp_",
    "gho_",
    "ghr_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "nvapi-",
    "pypi-AgE",
    "sk-ant-",
    "sk-proj-",
    "sk_live_",
    "wandb_v1_",
    "xoxb-",
    "xoxp-",
];
/// Ordinary names such as `hf_hub_download` begin with these too, so what follows must be one
/// unbroken run of letters and digits.
const SHORT_TOKEN_PREFIXES: [&str; 5] = ["AKIA", "ASIA", "hf_", "npm_", "sk-"];
/// No token is shorter than this. A secret of this length is also no folder's name by chance.
const MIN_TOKEN_LEN: usize = 16;
/// A secret of only small letters is taken for a word of the language up to this length.
const MAX_WORD_LEN: usize = 12;

/// The word after one of these is a credential.
const INTRODUCTIONS: [&str; 5] = [
    "Bearer ",
    "Authorization: Basic ",
    "PRIVATE KEY-----",
    "hooks.slack.com/services/",
    "discord.com/api/webhooks/",
];

/// An option or a key of a connection string holds a credential if it ends in one of these.
const SECRET_OPTIONS: [&str; 11] = [
    "accesskey",
    "accesssignature",
    "accountkey",
    "apikey",
    "passphrase",
    "passwd",
    "password",
    "privatekey",
    "pwd",
    "secret",
    "secretkey",
];

/// Returns the parts of `text` that are credentials, whichever variable or argument holds them.
pub fn credentials_in(text: &str) -> Vec<&str> {
    let mut found = secrets_in_urls(text);
    found.extend(tokens_in(text));
    found.extend(assigned_secrets(text));
    found.extend(password_without_scheme(text));
    for introduction in INTRODUCTIONS {
        if let Some((_, rest)) = text.split_once(introduction) {
            found.extend(rest.split_whitespace().next());
        }
    }
    let words: Vec<&str> = text.split_whitespace().collect();
    for pair in words.windows(2) {
        if pair[0].starts_with("--") && is_secret_option(pair[0], pair[1]) {
            found.push(pair[1]);
        }
    }
    found
}

/// Returns the words of `text` that have the form of some service's token.
pub(super) fn tokens_in(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c| !is_name_character(c))
        .filter(|word| is_token(word))
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

fn is_token(word: &str) -> bool {
    if word.len() < MIN_TOKEN_LEN {
        return false;
    }
    // Each of the first two parts of a JSON Web Token begins like this.
    if word.starts_with("eyJ") {
        return true;
    }
    for prefix in TOKEN_PREFIXES {
        if let Some(rest) = word.strip_prefix(prefix) {
            return rest.len() >= MIN_TOKEN_LEN;
        }
    }
    for prefix in SHORT_TOKEN_PREFIXES {
        if let Some(rest) = word.strip_prefix(prefix) {
            return rest.len() >= MIN_TOKEN_LEN && !rest.contains(['_', '-']);
        }
    }
    false
}

/// Finds the secret values in text such as `User=me;Password=x` or `{"api_key": "x"}`.
fn assigned_secrets(text: &str) -> Vec<&str> {
    let mut found = Vec::new();
    for (position, _) in text.match_indices(['=', ':']) {
        let before = text[..position].trim_end_matches(['"', '\'', ' ']);
        let after = text[position + 1..].trim_start_matches(['"', '\'', ' ']);
        let name = before.rsplit(|c| !is_name_character(c)).next();
        let value = after.split([';', '&', ',', ' ', '"', '\'', '\n']).next();
        if let (Some(name), Some(value)) = (name, value)
            && is_secret_option(name, value)
        {
            found.push(value);
        }
    }
    found
}

/// Finds the password in an address such as `me:pw@proxy:3128` or `me:pw@tcp(db)/x`.
fn password_without_scheme(text: &str) -> Option<&str> {
    let (login, location) = text.rsplit_once('@')?;
    let (user, password) = login.split_once(':')?;
    let is_login = user != "mailto"
        && user.chars().all(is_name_character)
        && !password.starts_with('/')
        && !password.contains(' ');
    let server = location.split('/').next()?;
    if is_login && (is_clearly_host(server) || server.starts_with("tcp(")) {
        Some(password)
    } else {
        None
    }
}

/// Says whether an option such as `--api-key` has a credential for its value.
pub fn is_secret_option(name: &str, value: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['_', '-'], "");
    let is_secret = if name.ends_with("token") {
        // A tokenizer's options, such as `--eos-token`, take short words or words in brackets.
        value.len() > MAX_WORD_LEN && value.chars().all(|c| is_name_character(c) || c == '.')
    } else {
        SECRET_OPTIONS.iter().any(|ending| name.ends_with(ending))
    };
    is_secret && !value.starts_with("--") && !value.starts_with('$') && !is_ordinary_value(value)
}

/// Says whether a value is a switch, a small number or a path, none of which is a credential.
pub(super) fn is_ordinary_value(value: &str) -> bool {
    const SWITCHES: [&str; 9] = [
        "", "true", "false", "yes", "no", "on", "off", "none", "auto",
    ];
    if SWITCHES.contains(&value.to_ascii_lowercase().as_str()) {
        return true;
    }
    if value.len() <= 3 && value.chars().all(|c| c.is_ascii_digit()) {
        return true;
    }
    // A password in Base64 can begin with a slash too.
    match value.strip_prefix('/') {
        Some(rest) => {
            (rest.contains('/') && !rest.contains(['+', '='])) || Path::new(value).exists()
        }
        None => value.starts_with("~/"),
    }
}

/// Says whether `text` gives `secret` away. It does not if it holds the secret by chance, as
/// `/home/ubuntu` holds the password `ubuntu`.
pub fn reveals(text: &str, secret: &str) -> bool {
    if is_plain_word(secret) || is_ordinary_value(secret) {
        return false;
    }
    if secret.len() >= MIN_TOKEN_LEN {
        return text.contains(secret);
    }
    for (position, _) in text.match_indices(secret) {
        let after = &text[position + secret.len()..];
        let is_folder =
            text[..position].ends_with('/') && (after.is_empty() || after.starts_with('/'));
        if !is_folder {
            return true;
        }
    }
    false
}

pub(super) fn is_plain_word(secret: &str) -> bool {
    secret.len() <= MAX_WORD_LEN && secret.chars().all(|c| c.is_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_is_found_in_many_shapes() {
        let secret = "Made4Up4Made4Up4Made";
        for shape in [
            "https://me:X@a.example",
            "me:X@proxy:3128",
            "me:X@tcp(db)/x",
            "AccountName=a;AccountKey=X;Suffix=b",
            "Server=db;Uid=me;Pwd=X",
            "host=db password=X",
            r#"{"api_key": "X"}"#,
            "Authorization: Bearer X",
            "--epochs 3 --token X",
            "-DAPI_TOKEN=X",
            "hf_X",
            "a ghp_X b",
            "-----BEGIN PRIVATE KEY-----\nX\n",
        ] {
            let text = shape.replace('X', secret);
            let found = credentials_in(&text);
            assert!(found.iter().any(|part| part.contains(secret)), "{shape}");
        }
    }

    #[test]
    fn ordinary_values_hold_no_credential() {
        for text in [
            "expandable_segments:True,max_split_size_mb:128",
            "--eos-token <|endoftext|> --max-tokens 100000",
            "--password-file secret.txt --use-secret=true",
            "hf_hub_enable_hf_transfer_now",
            "sk-learn-experiment-number-one",
            "git@a.example:team/repo.git",
            "pytorch:25.08@sha256:0a",
            "https://a.example/r@b.example",
            "PWD=/home/ada",
        ] {
            assert_eq!(credentials_in(text), [""; 0], "{text}");
        }
    }

    #[test]
    fn a_secret_that_occurs_by_chance_is_not_revealed() {
        assert!(!reveals("ubuntu-run", "ubuntu"));
        assert!(!reveals("/home/ec2-user/hf", "ec2-user"));
        assert!(reveals("-pec2-user", "ec2-user"));
        assert!(reveals("/t/Made4Up4Made4Up4/x", "Made4Up4Made4Up4"));
    }
}
