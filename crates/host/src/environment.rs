//! What a Python environment holds, as plain data.

use std::path::PathBuf;

use pep440_rs::Version;
use serde::Serialize;

#[derive(Default)]
pub struct Environment {
    /// As it is started, which for a venv is a link.
    pub program: PathBuf,
    pub python: Python,
    /// What is wrong with the venv itself.
    pub venv_fault: Option<String>,
    /// Only in a venv are all requirements expected to be met. Images and systems are full of unmet ones, and work.
    pub is_venv: bool,
    /// The folders that hold packages, in the order of an import.
    pub folders: Vec<PathBuf>,
    /// Of each name, the one that an import finds.
    pub packages: Vec<Package>,
    /// As in `cu130`, `rocm7.2` or `cpu`.
    pub torch_build: Option<String>,
    pub unmet: Vec<Unmet>,
    /// Files that no package owns and that break an import, each with how.
    pub strays: Vec<(PathBuf, String)>,
    pub files: usize,
    /// Damage may then be of a kind that leaves no trace in a file's size or times.
    pub is_all_hashed: bool,
    /// The profile asks for the CPU, whatever the machine has.
    pub is_for_cpu: bool,
}

#[derive(Default)]
pub struct Python {
    pub version: String,
    pub machine: String,
    pub has_headers: bool,
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct Package {
    pub name: String,
    #[schemars(with = "String")]
    pub version: Version,
    #[serde(skip)]
    pub site: PathBuf,
    #[serde(skip)]
    pub libraries: Vec<PathBuf>,
    /// Each file with its problem.
    #[serde(skip)]
    pub damage: Vec<(String, String)>,
    /// Some of its files are another package's copies.
    #[serde(skip)]
    pub is_overwritten: bool,
}

pub struct Unmet {
    pub name: String,
    /// The package that needs it, and its requirement. `None` for the venv's profile.
    pub demand: Option<(String, String)>,
    pub text: String,
}

impl Environment {
    pub fn get(&self, name: &str) -> Option<&Package> {
        self.packages.iter().find(|package| package.name == name)
    }

    /// As in "13".
    pub fn cuda_major(&self) -> Option<&str> {
        self.torch_build.as_ref()?.strip_prefix("cu")?.get(..2)
    }
}
