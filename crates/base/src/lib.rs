//! The ground that every other crate stands on: errors, child processes, files, settings and
//! the masking of credentials.
//!
//! This crate depends on no other torchup crate. It knows nothing of GPUs, profiles or venvs.

pub mod cache;
pub mod digest;
mod error;
mod error_kind;
pub mod files;
mod log;
pub mod process;
mod redact;
mod scratch;
mod settings;
pub mod signals;
pub mod text;

pub use error::{Error, IoContext, Layer, Result};
pub use error_kind::ErrorKind;
pub use log::Log;
pub use redact::{is_secret_name, mask_values, mask_variable, redact};
pub use scratch::Scratch;
pub use settings::{Settings, mask_secrets};
