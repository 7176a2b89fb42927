//! The variables that a profile declares, and which of them are secret.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use torchup_base::secrets::{
    credentials_in, is_secret_variable, mask_values, redact, reveals, reveals_masked_secret,
};

/// Every variable that a profile or a profile that it extends sets, for itself or an extension.
///
/// A value that was overridden is still here, because it is still a secret and other values may
/// hold it. Cloning is cheap.
#[derive(Clone, Default)]
pub struct DeclaredVariables {
    variables: Arc<[(String, String)]>,
    /// The names that the key `secrets` lists.
    marked: Arc<BTreeSet<String>>,
}

impl DeclaredVariables {
    pub(crate) fn new(variables: Vec<(String, String)>, marked: BTreeSet<String>) -> Self {
        Self {
            variables: variables.into(),
            marked: marked.into(),
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.variables
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub(crate) fn marked(&self) -> &BTreeSet<String> {
        &self.marked
    }

    /// Says whether a variable's whole value is secret, by its name or because it is marked so.
    pub fn is_secret(&self, name: &str, value: &str) -> bool {
        self.marked.contains(name) || is_secret_variable(name, value)
    }

    /// Says whether `text` holds something with the shape of a credential, or a secret's value.
    pub fn has_credential(&self, text: &str) -> bool {
        !credentials_in(text).is_empty()
            || reveals_masked_secret(text)
            || self.secret_values().any(|secret| reveals(text, secret))
    }

    /// Masks everything that [`redact`] does, and also the secrets among these variables.
    pub(crate) fn redact(&self, text: &str) -> String {
        redact(&mask_values(text, self.secret_values()))
    }

    /// Masks the credentials in `text` in a way that depends on nothing but the profile.
    pub(crate) fn mask_reproducibly(&self, text: &str) -> String {
        let mut secrets = credentials_in(text);
        secrets.extend(self.secret_values().filter(|secret| reveals(text, secret)));
        mask_values(text, secrets)
    }

    fn secret_values(&self) -> impl Iterator<Item = &str> {
        self.iter()
            .filter(|(name, value)| self.is_secret(name, value))
            .map(|(_, value)| value)
    }
}

/// The values are left out, because they can be credentials.
impl fmt::Debug for DeclaredVariables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.iter().map(|(name, _)| name);
        f.debug_list().entries(names).finish()
    }
}
