//! Strings that are handed to another program, as an argument or as the name of a variable.

use std::str::FromStr;

use crate::values::string::string_value;

/// Text that is passed to a tool, which must not take it for an option.
#[derive(Clone, Debug)]
pub(crate) struct Argument {
    text: String,
}

string_value!(Argument, "a string");

impl FromStr for Argument {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.is_empty() || text.starts_with('-') || text.contains(char::is_control) {
            return Err(format!(
                "{text:?} must be one line that is not empty and does not begin with `-`"
            ));
        }
        Ok(Self { text: text.into() })
    }
}

/// The name of an environment variable, as a shell would accept it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct VariableName {
    text: String,
}

string_value!(VariableName, "a variable's name");

impl FromStr for VariableName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let starts_with_digit = text.starts_with(|c: char| c.is_ascii_digit());
        let is_word = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if text.is_empty() || starts_with_digit || !is_word {
            return Err(format!("{text:?} is not the name of a variable"));
        }
        Ok(Self { text: text.into() })
    }
}
