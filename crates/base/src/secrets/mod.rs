//! Recognises credentials, masks them in what is shown, and removes them from what is stored.
//!
//! [`redact`] is only for text that a person reads. It masks a secret wherever it occurs, so a
//! password that is also a folder's name would ruin a path in data that is read back. Stored data
//! goes through [`strip_credentials`], or is left out whole.

mod names;
mod redact;
mod urls;
mod values;
mod whole_file;

pub use names::{is_secret_name, is_secret_variable};
pub use redact::{
    mask_credentials_in, mask_secret, mask_values, mask_variable, public_requirement, redact,
    reveals_masked_secret,
};
pub use urls::{mask_urls, strip_credentials};
pub use values::{credentials_in, is_secret_option, reveals};
pub use whole_file::{has_login_in_url, has_real_credential};
