//! Any Python environment as `doctor` sees it: all the folders that one interpreter imports from.

use std::path::PathBuf;

use pep440_rs::Version;
use schemars::JsonSchema;
use serde::Serialize;

use crate::audit::DeadPath;
use crate::damage::{Damage, Problem};
use crate::graph::Unsatisfied;

#[derive(Default)]
pub struct InspectedEnvironment {
    /// The interpreter as it is started, which for a venv is a link.
    pub program: PathBuf,
    pub python: Python,
    /// What is wrong with the venv itself.
    pub venv_fault: Option<String>,
    /// Only a venv is expected to meet all requirements. Images and systems are full of unmet
    /// ones, and work.
    pub is_venv: bool,
    /// The folders that hold packages, in the order of an import.
    pub folders: Vec<PathBuf>,
    /// For each name, the package that an import finds.
    pub packages: Vec<Package>,
    /// A name such as `cu130`, `rocm7.2` or `cpu`.
    pub torch_build: Option<String>,
    pub unsatisfied: Vec<Unsatisfied>,
    /// The files that no package owns and that break an import.
    pub loose_files: Vec<LooseFile>,
    /// The editable installs and `.pth` files whose folders are gone.
    pub dead_paths: Vec<DeadPath>,
    /// The number of files that were audited.
    pub files: usize,
    /// Every file was hashed, so the damage may be of a kind that a plain `up` would not see.
    pub is_all_hashed: bool,
    /// The venv's profile asks for the CPU, whatever the machine has.
    pub is_for_cpu: bool,
}

#[derive(Default)]
pub struct Python {
    pub version: String,
    /// The processor that it was built for.
    pub machine: String,
    pub has_headers: bool,
}

/// An installed package.
#[derive(Serialize, JsonSchema)]
pub struct Package {
    pub name: String,
    #[schemars(with = "String")]
    pub version: Version,
    /// The site-packages that holds it.
    #[serde(skip)]
    pub site: PathBuf,
    /// Its shared libraries.
    #[serde(skip)]
    pub libraries: Vec<PathBuf>,
    #[serde(skip)]
    pub damage: Vec<Damage>,
    /// Some of its files hold another package's copies.
    #[serde(skip)]
    pub is_overwritten: bool,
}

pub struct LooseFile {
    pub path: PathBuf,
    pub problem: Problem,
}

impl InspectedEnvironment {
    pub fn get(&self, name: &str) -> Option<&Package> {
        self.packages.iter().find(|package| package.name == name)
    }

    /// Returns the major version of the CUDA that torch was built with, as in "13".
    pub fn cuda_major(&self) -> Option<&str> {
        self.torch_build.as_ref()?.strip_prefix("cu")?.get(..2)
    }
}
