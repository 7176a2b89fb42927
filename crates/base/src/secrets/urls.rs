//! Finds the credentials in URLs: the login before the host, and a signed query.
//!
//! A URL parser is of no use here. People paste passwords with `/`, `#` or `@` into URLs, and such
//! a URL is exactly the one that a tool then quotes in its error.

use std::net::Ipv4Addr;

/// This stands in for a credential in what is shown.
pub(super) const MASK: &str = "****";

/// A query parameter holds a credential if its name ends in one of these.
const SECRET_PARAMETERS: [&str; 10] = [
    "token",
    "sig",
    "signature",
    "key",
    "secret",
    "password",
    "passwd",
    "pwd",
    "credential",
    "auth",
];

/// A URL within a longer text, cut into parts. Joined in order, they give the text again.
struct UrlParts<'a> {
    /// The text since the last URL, which ends in this one's scheme and `://`.
    before: &'a str,
    /// The user and the password with their `@`, or nothing.
    login: &'a str,
    host_and_path: &'a str,
    /// The query with its `?`, or nothing.
    query: &'a str,
}

impl<'a> UrlParts<'a> {
    /// Returns the part of the login that is no secret, and that the server needs.
    fn public_login(&self) -> Option<&'a str> {
        let login = self.login.strip_suffix('@')?;
        if self.before.ends_with("ssh://") {
            login.split(':').next()
        } else if login == "git" {
            Some(login)
        } else {
            None
        }
    }

    /// Returns the password, or the user if that stands alone and so may be a token.
    fn secret_of_login(&self) -> Option<&'a str> {
        let login = self.login.strip_suffix('@')?;
        match login.split_once(':') {
            Some((user, "")) => Some(user),
            Some((_, password)) => Some(password),
            None if self.public_login().is_some() => None,
            None => Some(login),
        }
    }

    fn secrets_of_query(&self) -> impl Iterator<Item = &'a str> {
        self.query.split('&').filter_map(secret_of_parameter)
    }
}

/// Removes the credentials inside URLs and changes nothing else, so the result can be stored and
/// read back. A signed query goes as a whole, because the rest of it is useless.
pub fn strip_credentials(text: &str) -> String {
    let (urls, rest) = split_urls(text);
    let mut stripped = String::new();
    for url in urls {
        stripped.push_str(url.before);
        if let Some(user) = url.public_login() {
            stripped.push_str(user);
            stripped.push('@');
        }
        stripped.push_str(url.host_and_path);
        if url.secrets_of_query().next().is_none() {
            stripped.push_str(url.query);
        }
    }
    stripped + rest
}

/// Masks the login and the signed query parts of each URL.
pub fn mask_urls(text: &str) -> String {
    let (urls, rest) = split_urls(text);
    let mut masked = String::new();
    for url in urls {
        masked.push_str(url.before);
        // Everyone reaches a Git host over SSH as the user `git`.
        if url.login.is_empty() || url.login == "git@" {
            masked.push_str(url.login);
        } else {
            masked.push_str(MASK);
            masked.push('@');
        }
        masked.push_str(url.host_and_path);

        let mut parameters = Vec::new();
        for parameter in url.query.split('&') {
            match secret_of_parameter(parameter) {
                Some(secret) => {
                    let name = &parameter[..parameter.len() - secret.len()];
                    parameters.push(format!("{name}{MASK}"));
                }
                None => parameters.push(parameter.to_owned()),
            }
        }
        masked.push_str(&parameters.join("&"));
    }
    masked + rest
}

/// Returns the passwords, tokens and signatures in the URLs of `text`.
pub(super) fn secrets_in_urls(text: &str) -> Vec<&str> {
    let mut secrets = Vec::new();
    for url in split_urls(text).0 {
        secrets.extend(url.secret_of_login());
        secrets.extend(url.secrets_of_query());
    }
    secrets
}

fn secret_of_parameter(parameter: &str) -> Option<&str> {
    let (name, value) = parameter.split_once('=')?;
    let name = name.to_ascii_lowercase();
    if !value.is_empty() && SECRET_PARAMETERS.iter().any(|end| name.ends_with(end)) {
        Some(value)
    } else {
        None
    }
}

/// Returns each URL in `text`, and the text after the last one.
fn split_urls(text: &str) -> (Vec<UrlParts<'_>>, &str) {
    let mut urls = Vec::new();
    let mut rest = text;
    while let Some(position) = rest.find("://") {
        let (before, after) = rest.split_at(position + "://".len());
        let word = up_to(after, |c| c.is_whitespace() || c == '"' || c == '`');
        let (login, location) = word.split_at(login_length(before_next_url(word)));
        let host_and_path = up_to(before_next_url(location), |c| c == '?' || c == '#');
        let query = up_to(before_next_url(&location[host_and_path.len()..]), |c| {
            matches!(c, '#' | '\'' | ')')
        });
        rest = &after[login.len() + host_and_path.len() + query.len()..];
        urls.push(UrlParts {
            before,
            login,
            host_and_path,
            query,
        });
    }
    (urls, rest)
}

fn up_to(text: &str, is_end: impl Fn(char) -> bool) -> &str {
    text.split(is_end).next().unwrap_or(text)
}

/// Cuts a list such as `a.example,https://b.example` before the scheme of its next URL. A URL that
/// is a value in this one's query stays, because more parameters may follow it.
fn before_next_url(text: &str) -> &str {
    let Some((before, after)) = text.split_once("://") else {
        return text;
    };
    let before = before.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '+');
    if before.ends_with('=') && !after.contains('@') {
        text
    } else {
        before
    }
}

/// Returns the length of the login with its `@`, or 0. `address` is what follows `://`.
fn login_length(address: &str) -> usize {
    let authority = up_to(address, |c| matches!(c, '/' | '?' | '#'));
    let has_usual_login = authority.contains('@');
    let (name, port) = authority.split_once(':').unwrap_or((authority, "80"));
    let is_server = !has_usual_login && (name.starts_with('[') || starts_with_port(port));
    if is_server && (!authority.contains(':') || is_clearly_host(name)) {
        return 0;
    }

    // The password may hold `/` or `@`, and the path may hold `@` before a revision. So the login
    // ends at the first `@` that a clear host follows.
    let mut first_possible = 0;
    for (position, _) in address.match_indices('@') {
        let server = up_to(&address[position + 1..], |c| c == '/');
        if up_to(server, |c| c == '?').contains('@') || server.starts_with("sha256:") {
            continue;
        }
        if address[..position].ends_with(".git") && address[..position].contains('/') {
            break;
        }
        if is_clearly_host(server) {
            return position + 1;
        }
        if first_possible == 0 && !is_server {
            first_possible = position + 1;
        }
    }
    first_possible
}

/// Says whether `text` is a port's number, which the punctuation of a sentence may follow.
fn starts_with_port(text: &str) -> bool {
    let digits = text.trim_end_matches(|c: char| c.is_ascii_punctuation());
    digits.parse::<u16>().is_ok()
}

/// Says whether `text` begins with something that can hardly be anything but a server.
pub(super) fn is_clearly_host(text: &str) -> bool {
    let name = up_to(text, |c| !c.is_ascii_alphanumeric() && !"._-".contains(c));
    if let Some(port) = text[name.len()..].strip_prefix(':')
        && starts_with_port(port)
    {
        return true;
    }
    let name = name.trim_end_matches('.');
    if text.starts_with('[') || name == "localhost" || name.parse::<Ipv4Addr>().is_ok() {
        return true;
    }
    match name.rsplit_once('.') {
        Some((_, domain)) => domain.len() > 1 && domain.chars().all(|c| c.is_ascii_alphabetic()),
        None => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_found_whatever_its_password_holds() {
        for login in [
            "token",
            "me:pw",
            "me:p@ss",
            "me:a/b",
            "me:/ab",
            "me:12/ab",
            "me:a#b?c",
            "me:p@ss/word",
            "me@corp.example:pw",
            "me:pä'ß",
        ] {
            for location in ["a.example/r.git@v1.2", "127.0.0.1:9/simple", "db:5432"] {
                let text = format!("at https://{login}@{location} now");
                assert_eq!(mask_urls(&text), format!("at https://****@{location} now"));
                assert_eq!(
                    strip_credentials(&text),
                    format!("at https://{location} now")
                );
            }
        }
        assert_eq!(strip_credentials("pg://me:a/b@db/x"), "pg://db/x");
    }

    #[test]
    fn each_url_of_a_list_is_handled() {
        assert_eq!(
            strip_credentials("http://a:1/x,ssh://ada:pw@b.example,http://u:p@c/y"),
            "http://a:1/x,ssh://ada@b.example,http://c/y"
        );
    }

    #[test]
    fn a_signed_query_is_masked_in_part_and_stripped_whole() {
        let url = "http://a.example/x?v=http://b&X-Amz-Signature=f00#sha256=1";
        assert_eq!(
            mask_urls(url),
            "http://a.example/x?v=http://b&X-Amz-Signature=****#sha256=1"
        );
        assert_eq!(strip_credentials(url), "http://a.example/x#sha256=1");
    }

    #[test]
    fn plain_urls_stay() {
        for url in [
            "ssh://git@a.example/r.git",
            "https://a.example/r.git@main",
            "https://a.example:8443/r@release.next",
            "http://server:8080/r@main",
            "http://[::1]:80/r@a.example",
            "https://a.example?mail=me@b.example",
            "docker://ubuntu:22.04@sha256:0a",
            "x @ file:///a:b/c@d.whl",
            "://",
        ] {
            assert_eq!(mask_urls(url), url);
            assert_eq!(strip_credentials(url), url);
        }
    }
}
