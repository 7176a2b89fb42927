//! Finds other copies of torch's libraries that LD_PRELOAD or LD_LIBRARY_PATH puts before its own.

use std::path::{Path, PathBuf};

use pep440_rs::Version;
use torchup_base::text::{shell_word, some_of};
use torchup_base::{ErrorKind, Layer, Settings, files};
use torchup_failures::{Diagnosis, Finding, LibraryPath, Severity};
use torchup_venv::environment::{InspectedEnvironment, Package};

use crate::context::RuleContext;

/// The names of CUDA's and torch's libraries begin with one of these.
const LIBRARY_PREFIXES: [&str; 5] = ["libcu", "libnv", "libnccl", "libtorch", "libc10"];
const MAX_LIBRARIES_NAMED: usize = 3;

/// A library that came with torch or with one of NVIDIA's wheels.
struct BundledLibrary<'a> {
    package: &'a Package,
    file: &'a Path,
}

/// A copy of a library that the loader would take first.
struct FirstCopy {
    file: PathBuf,
    /// This is what the variable lists: the file itself, or its folder.
    entry: PathBuf,
}

/// A bundled library that another copy hides. Shadows sort by their fields in this order, so a
/// finding names the older copies of a folder first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Shadow<'a> {
    entry: PathBuf,
    /// The other copy is known to be at least as new as the wheel's.
    is_as_new: bool,
    library: &'a str,
}

pub(super) fn check(context: RuleContext, diagnosis: &mut Diagnosis) {
    let library_path = LibraryPath::from_settings(context.settings);
    let preloaded = preloaded_files(context.settings);
    let bundled = bundled_libraries(context.environment);

    let mut shadows = Vec::new();
    for library in &bundled {
        let name = files::name_of(library.file);
        if !is_cuda_or_torch(name) {
            continue;
        }
        let Some(copy) = first_copy(name, &preloaded, &library_path) else {
            continue;
        };
        // A file of the same size is taken for the same library.
        let is_same = file_size(&copy.file) == file_size(library.file);
        if is_same || bundled.iter().any(|own| own.file == copy.file) {
            continue;
        }
        let version = version_in_name(&copy.file);
        shadows.push(Shadow {
            entry: copy.entry,
            is_as_new: version.is_some_and(|version| version >= library.package.version),
            library: name,
        });
    }

    shadows.sort();
    for same_entry in shadows.chunk_by(|a, b| a.entry == b.entry) {
        report(same_entry, &library_path, diagnosis);
    }
}

/// Reports the shadows of one folder or file as one finding.
fn report(shadows: &[Shadow], library_path: &LibraryPath, diagnosis: &mut Diagnosis) {
    let entry = &shadows[0].entry;
    let (variable, command) = if entry.is_dir() {
        ("LD_LIBRARY_PATH", library_path.command_to_remove(entry))
    } else {
        ("LD_PRELOAD", "unset LD_PRELOAD".to_owned())
    };
    let (severity, copies) = if shadows.iter().all(|shadow| shadow.is_as_new) {
        (Severity::Warning, "newer copies")
    } else {
        (Severity::Fault, "other copies")
    };
    let libraries = shadows.iter().map(|shadow| shadow.library);
    let cause = format!(
        "{}, on {variable}, has {copies} of torch's libraries, which can be loaded in their \
         place: {}",
        shell_word(entry),
        some_of(libraries, MAX_LIBRARIES_NAMED, ", ")
    );
    let fix = format!("`{command}`");
    let finding = Finding::new(
        ErrorKind::CudaLibraryShadowed,
        Layer::TorchBuild,
        cause,
        fix,
    );
    diagnosis.add(severity, finding);
}

fn bundled_libraries(environment: &InspectedEnvironment) -> Vec<BundledLibrary<'_>> {
    let mut libraries = Vec::new();
    for package in &environment.packages {
        if package.name == "torch" || package.name.starts_with("nvidia-") {
            for file in &package.libraries {
                libraries.push(BundledLibrary { package, file });
            }
        }
    }
    libraries
}

fn is_cuda_or_torch(library: &str) -> bool {
    LIBRARY_PREFIXES
        .iter()
        .any(|prefix| library.starts_with(prefix))
}

/// Returns the files in LD_PRELOAD, which colons or spaces can separate.
fn preloaded_files(settings: &Settings) -> Vec<PathBuf> {
    match settings.text("LD_PRELOAD") {
        Some(value) => value.split([':', ' ']).map(PathBuf::from).collect(),
        None => Vec::new(),
    }
}

fn first_copy(name: &str, preloaded: &[PathBuf], library_path: &LibraryPath) -> Option<FirstCopy> {
    // A preloaded file can have a longer name, such as `libnccl.so.2.18` for `libnccl.so.2`.
    for file in preloaded {
        if files::name_of(file).starts_with(name) && file.exists() {
            return Some(FirstCopy {
                file: file.clone(),
                entry: file.clone(),
            });
        }
    }
    let folder = library_path.folder_with(name)?;
    Some(FirstCopy {
        file: folder.join(name),
        entry: folder.to_owned(),
    })
}

fn file_size(file: &Path) -> Option<u64> {
    Some(file.metadata().ok()?.len())
}

/// Returns a library's version from the name of the file that it links to. For example,
/// `libcublas.so.13` links to `libcublas.so.13.1.0.3`.
fn version_in_name(library: &Path) -> Option<Version> {
    let target = library.canonicalize().ok()?;
    let (_stem, version) = files::name_of(&target).split_once(".so.")?;
    version.parse().ok()
}
