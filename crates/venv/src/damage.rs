//! What can be wrong with a file in site-packages.

use std::fmt;

use pep508_rs::PackageName;
use schemars::JsonSchema;
use serde::{Serialize, Serializer};
use torchup_base::text::some_of;

/// One thing that the audit found wrong.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Damage {
    /// The package that owns the file, if one does.
    #[schemars(with = "Option<String>")]
    pub package: Option<PackageName>,
    /// The file's path, relative to site-packages.
    pub path: String,
    #[schemars(with = "String")]
    pub problem: Problem,
}

/// It is displayed as the rest of a sentence that begins with the file's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Problem {
    Missing,
    Resized {
        found: u64,
        recorded: u64,
    },
    Changed,
    Unreadable,
    NotExecutable,
    OverwrittenBy(PackageName),
    RecordGarbled,
    RecordIncomplete,
    MetadataGarbled,
    /// The package has no INSTALLER file, which an installer writes last.
    InstallCutOff,
    DistInfoDoubled,
    CorruptBytecode,
    Stray(StrayEffect),
}

/// What a file that no package owns does to Python.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StrayEffect {
    ExtendsPath,
    RunsCode,
    RaisesError,
    /// It is `sitecustomize` or `usercustomize`.
    Customizes,
    BreaksPython,
    /// It is a `.pth` file that hides these modules.
    HidesModules(Vec<String>),
    Shadows {
        module: String,
        owner: PackageName,
    },
    IsShadowedBy {
        module: String,
        owner: PackageName,
    },
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => write!(f, "is missing"),
            Self::Resized { found, recorded } => write!(f, "has {found} bytes, not {recorded}"),
            Self::Changed => write!(f, "was changed"),
            Self::Unreadable => write!(f, "cannot be read"),
            Self::NotExecutable => write!(f, "is not executable"),
            Self::OverwrittenBy(other) => write!(f, "was overwritten by {other}"),
            Self::RecordGarbled => write!(f, "is cut short or garbled"),
            Self::RecordIncomplete => write!(f, "is incomplete"),
            Self::MetadataGarbled => write!(f, "is missing or garbled"),
            Self::InstallCutOff => write!(f, "is missing: the install was cut off"),
            Self::DistInfoDoubled => {
                write!(f, "is one of several dist-info folders of this package")
            }
            Self::CorruptBytecode => write!(f, "is corrupt"),
            Self::Stray(effect) => effect.fmt(f),
        }
    }
}

impl Serialize for Problem {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl fmt::Display for StrayEffect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ExtendsPath => write!(f, "adds to the end of sys.path"),
            Self::RunsCode => write!(f, "runs code at every start of Python"),
            Self::RaisesError => write!(f, "raises an error at every start of Python"),
            Self::Customizes => write!(f, "runs at every start of Python"),
            Self::BreaksPython => write!(f, "keeps Python from starting"),
            Self::HidesModules(modules) => {
                let quoted = modules.iter().map(|module| format!("`{module}`"));
                write!(f, "shadows {}", some_of(quoted, 3, ", "))
            }
            Self::Shadows { module, owner } => write!(f, "shadows `{module}` of {owner}"),
            Self::IsShadowedBy { module, owner } => {
                write!(
                    f,
                    "has the name of `{module}` of {owner}, which Python finds first"
                )
            }
        }
    }
}
