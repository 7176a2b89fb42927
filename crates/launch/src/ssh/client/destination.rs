//! The name of a machine, as `ssh` takes it.

use std::fmt;
use std::str::FromStr;

/// A destination such as `ubuntu@box`, an alias from `~/.ssh/config`, or `ssh://box:2222`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination(String);

impl Destination {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Destination {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        if text.is_empty() {
            return Err("a destination cannot be empty");
        }
        let address = text.strip_prefix("ssh://").unwrap_or(text);
        let host = address.rsplit('@').next().unwrap_or(address);
        if address.starts_with('-') || host.starts_with('-') {
            return Err("a destination cannot begin with `-`; put ssh's options into TORCHUP_SSH");
        }
        // ssh puts the name into a ProxyCommand, which a shell reads.
        let is_plain = |c: char| c.is_alphanumeric() || "@.-_:[]%/+=".contains(c);
        if !text.chars().all(is_plain) {
            return Err("write it as HOST or USER@HOST, and put ssh's options into TORCHUP_SSH");
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_ssh_would_take_for_a_machine_is_accepted() {
        for text in ["box", "ubuntu@10.0.0.1", "ssh://a@[fe80::1%eth0]:22"] {
            assert!(text.parse::<Destination>().is_ok(), "{text}");
        }
        for text in ["", "-V", "a@-V", "ssh://-V", "a b", "$(id)", "a;b", "a\nb"] {
            assert!(text.parse::<Destination>().is_err(), "{text}");
        }
    }
}
