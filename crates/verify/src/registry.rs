//! The ids of the checks.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

macro_rules! registry {
    ($($variant:ident($name:literal),)*) => {
        /// Names a check. Ids sort in the order of a report, and are strings in JSON.
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum CheckId {
            $($variant,)*
            /// A profile's own `[[verify.command]]`, with the id that the profile gives it.
            Command(String),
        }

        /// The built-in checks, in the order of a report.
        pub(crate) static BUILTIN_CHECKS: &[CheckId] = &[$(CheckId::$variant,)*];

        impl CheckId {
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::Command(name) => name,
                }
            }
        }
    };
}

registry! {
    Device("device"), Bf16("bf16"), Matmul("matmul"), Bandwidth("bandwidth"), Compile("compile"),
    VarlenAttn("varlen_attn"), GroupedMm("grouped_mm"), GroupedGemm("grouped_gemm"),
    Train("train"), Libraries("libraries"), Finetune("finetune"), Mlx("mlx"), Native("native"),
    Distributed("distributed"),
}

/// Returns the ids of the built-in checks, in the order of a report.
pub fn builtin_check_ids() -> Vec<&'static str> {
    BUILTIN_CHECKS.iter().map(CheckId::as_str).collect()
}

/// A name that no built-in check has is taken for a profile's own command. A run refuses such an
/// id if its profile has no such command.
impl From<&str> for CheckId {
    fn from(name: &str) -> Self {
        match BUILTIN_CHECKS.iter().find(|id| id.as_str() == name) {
            Some(id) => id.clone(),
            None => Self::Command(name.to_owned()),
        }
    }
}

impl fmt::Display for CheckId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Serialize for CheckId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for CheckId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Ok(Self::from(name.as_str()))
    }
}

impl JsonSchema for CheckId {
    fn schema_name() -> Cow<'static, str> {
        "CheckId".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        schemars::json_schema!({
            "description": "The id of a built-in check, or of a profile's own command.",
            "type": "string",
        })
    }
}
