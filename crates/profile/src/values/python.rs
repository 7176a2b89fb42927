//! Versions of Python, and ranges of them.

use std::ops::Range;
use std::str::FromStr;

use pep440_rs::{Operator, Version, VersionSpecifier, VersionSpecifiers};

use crate::values::string::string_value;

/// A range cannot list its members, so it is tested against these versions of Python 3.
const KNOWN_MINORS: Range<u64> = 8..40;
const KNOWN_PATCHES: Range<u64> = 0..60;

/// The Pythons that will do: `3.12`, `3.12.3`, or a range such as `>=3.10,<3.15`.
#[derive(Clone, Debug)]
pub struct PythonRange {
    text: String,
    range: VersionSpecifiers,
}

string_value!(
    PythonRange,
    "a version or a range in quotes, such as \"3.12\""
);

impl FromStr for PythonRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_bare_version = text.starts_with(|c: char| c.is_ascii_digit());
        let specifiers = if is_bare_version {
            format!("=={}.*", text.trim_end_matches(".*"))
        } else {
            text.to_owned()
        };
        let range = match specifiers.parse() {
            Ok(range) if !text.is_empty() => range,
            _ => {
                return Err(format!(
                    "`{text}` is neither a Python version such as \"3.12\" \
                     nor a range such as \">=3.10,<3.15\""
                ));
            }
        };

        let python = Self {
            text: text.into(),
            range,
        };
        if python.minors().next().is_none() {
            return Err(format!("no Python from 3.8 on matches `{text}`"));
        }
        Ok(python)
    }
}

impl PythonRange {
    pub fn contains(&self, version: &Version) -> bool {
        self.range.contains(version)
    }

    /// Returns each N for which some Python 3.N is in the range, in ascending order.
    pub fn minors(&self) -> impl Iterator<Item = u64> {
        KNOWN_MINORS.filter(|&minor| self.contains_minor(minor))
    }

    /// Returns the range as PEP 440 specifiers, without spaces.
    pub fn specifiers(&self) -> String {
        self.range.to_string().replace(' ', "")
    }

    /// Says whether some minor version is in both ranges.
    pub fn shares_a_minor_with(&self, other: &Self) -> bool {
        self.minors().any(|minor| other.contains_minor(minor))
    }

    /// Returns the part of this range that is also in `other`.
    ///
    /// The range stays as it was written if `other` has all of its minor versions, and also if the
    /// two have nothing in common.
    pub fn narrowed_to(&self, other: &Self) -> Self {
        if self.minors().all(|minor| other.contains_minor(minor)) {
            return self.clone();
        }
        let mut parts: Vec<&VersionSpecifier> =
            self.range.iter().chain(other.range.iter()).collect();
        // Of several limits on one side, only the tightest is worth reading.
        parts.sort_by_key(|part| (*part.operator() == Operator::LessThan, part.version()));
        let lowest = parts
            .iter()
            .rposition(|part| *part.operator() == Operator::GreaterThanEqual);
        let highest = parts
            .iter()
            .position(|part| *part.operator() == Operator::LessThan);
        let mut kept = Vec::new();
        for (index, part) in parts.iter().enumerate() {
            let is_limit = matches!(
                part.operator(),
                Operator::GreaterThanEqual | Operator::LessThan
            );
            if !is_limit || Some(index) == lowest || Some(index) == highest {
                kept.push(part.to_string());
            }
        }
        match kept.join(",").parse() {
            Ok(intersection) => intersection,
            Err(_) => self.clone(),
        }
    }

    pub fn contains_minor(&self, minor: u64) -> bool {
        for patch in KNOWN_PATCHES {
            if self.contains(&Version::new([3, minor, patch])) {
                return true;
            }
        }
        false
    }
}

/// A minor version of Python 3, such as `3.12`.
#[derive(Clone, Debug)]
pub struct PythonVersion {
    text: String,
    pub minor: u64,
}

string_value!(PythonVersion, "a version in quotes, such as \"3.12\"");

impl FromStr for PythonVersion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(minor) = text.strip_prefix("3.")
            && let Ok(minor) = minor.parse()
        {
            return Ok(Self {
                text: text.into(),
                minor,
            });
        }
        Err(format!("`{text}` is not a Python version such as \"3.12\""))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn narrowed(range: &str, other: &str) -> String {
        let range = PythonRange::from_str(range).unwrap();
        range.narrowed_to(&other.parse().unwrap()).to_string()
    }

    #[test]
    fn a_range_is_narrowed_only_where_it_reaches_beyond_the_other() {
        assert_eq!(narrowed(">=3.9", ">=3.10"), ">=3.10");
        assert_eq!(narrowed(">=3.11,<4", ">=3.10,<3.15"), ">=3.11,<3.15");
        assert_eq!(narrowed("3.12", ">=3.10"), "3.12");
        assert_eq!(narrowed("3.9", ">=3.10"), "3.9");
    }
}
