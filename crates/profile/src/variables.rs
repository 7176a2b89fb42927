//! The variables that a profile declares, which are kept so that their secrets can be masked.

use std::fmt;
use std::sync::Arc;

use torchup_base::{mask_values, redact};

/// Every variable that a profile or a profile that it extends sets, for itself or an extension.
///
/// A value that was overridden is still here, because it is still a secret and other values may
/// hold it. Cloning is cheap.
#[derive(Clone, Default)]
pub struct DeclaredVariables(Arc<[(String, String)]>);

impl DeclaredVariables {
    pub(crate) fn new(variables: Vec<(String, String)>) -> Self {
        Self(variables.into())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Masks everything that [`redact`] does, and also the secrets among these variables.
    pub(crate) fn redact(&self, text: &str) -> String {
        mask_values(&redact(text), self.iter())
    }
}

/// The values are left out, because they can be credentials.
impl fmt::Debug for DeclaredVariables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.iter().map(|(name, _)| name);
        f.debug_list().entries(names).finish()
    }
}
