//! The values that a profile writes as strings.
//!
//! Each is validated while the TOML is read, so that an error points at its line.

pub(crate) mod argument;
pub(crate) mod image;
pub(crate) mod package;
pub(crate) mod python;
pub(crate) mod string;
pub(crate) mod unnamed;
pub(crate) mod version;
