//! Dependencies run one way: between the crates, and between the modules of each crate.

mod graph;
mod source;

use std::fs;
use std::path::{Path, PathBuf};

use graph::ImportGraph;

/// Each crate may depend only on those that come after it.
const ORDER: [&str; 15] = [
    "cli",
    "workflow",
    "bench",
    "verify",
    "provision",
    "diagnose",
    "launch",
    "failures",
    "project",
    "venv",
    "profile",
    "host",
    "base",
    "mutate",
    "native-probe",
];

struct Crate {
    name: String,
    manifest: PathBuf,
    root_module: PathBuf,
}

fn crates_on_disk() -> Vec<Crate> {
    let repository = match std::env::var_os("CARGO_MANIFEST_DIR") {
        Some(folder) => PathBuf::from(folder),
        None => PathBuf::from(env!("CARGO_MANIFEST_DIR")),
    };
    let mut crates = Vec::new();
    for entry in fs::read_dir(repository.join("crates")).unwrap() {
        let folder = entry.unwrap().path();
        if !folder.is_dir() {
            continue;
        }
        let name = folder.file_name().unwrap().to_str().unwrap().to_owned();
        // The program's package is the root of the workspace.
        let manifest = if name == "cli" {
            repository.join("Cargo.toml")
        } else {
            folder.join("Cargo.toml")
        };
        let root_module = ["src/lib.rs", "src/main.rs", "main.rs"]
            .into_iter()
            .map(|file| folder.join(file))
            .find(|file| file.exists())
            .unwrap_or_else(|| panic!("crates/{name} has no lib.rs or main.rs"));
        crates.push(Crate {
            name,
            manifest,
            root_module,
        });
    }
    crates.sort_by(|left, right| left.name.cmp(&right.name));
    assert!(crates.iter().any(|found| found.name == "cli"));
    crates
}

fn place_of(name: &str) -> usize {
    ORDER
        .iter()
        .position(|other| *other == name)
        .unwrap_or_else(|| panic!("the crate {name} has no place in ORDER"))
}

/// Returns the workspace's own crates that a manifest names, without the prefix `torchup-`.
fn own_dependencies(manifest: &str) -> Vec<&str> {
    let mut names = Vec::new();
    for line in manifest.lines() {
        if let Some(rest) = line.strip_prefix("torchup-") {
            names.push(rest.split(['.', ' ', '=']).next().unwrap());
        }
    }
    names
}

#[test]
fn each_crate_depends_only_on_those_below_it() {
    for Crate { name, manifest, .. } in crates_on_disk() {
        let place = place_of(&name);
        let manifest = fs::read_to_string(manifest).unwrap();
        for dependency in own_dependencies(&manifest) {
            assert!(
                place_of(dependency) > place,
                "{name} depends on {dependency}"
            );
        }
    }
}

#[test]
fn no_modules_import_each_other_in_a_cycle() {
    let mut report = String::new();
    for found in crates_on_disk() {
        for cycle in ImportGraph::read(&found.root_module).cycles() {
            report += &format!("\na cycle in {}:\n", found.name);
            for import in cycle {
                report += &format!("  {import}\n");
            }
        }
    }
    assert!(report.is_empty(), "{report}");
}

/// Writes a crate from pairs of a path and a text, and describes each import of each of its cycles.
fn cycles_in(files: &[(&str, &str)]) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let file = folder.path().join(Path::new(path));
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }
    let graph = ImportGraph::read(&folder.path().join("lib.rs"));
    let imports = graph.cycles().into_iter().flatten();
    imports.map(|import| import.to_string()).collect()
}

#[test]
fn a_cycle_is_found_through_re_exports_expressions_and_macros() {
    let imports = cycles_in(&[
        ("lib.rs", "mod a; mod b; mod c; pub use b::inner::B as Bee;"),
        ("a.rs", "use crate::{Bee}; pub const A: u8 = 1;"),
        ("b/mod.rs", "pub mod inner;"),
        (
            "b/inner.rs",
            "pub struct B; fn f() { super::super::c::run() }",
        ),
        (
            "c.rs",
            "use crate::a::{self}; pub fn run() { dbg!([a::A]); }",
        ),
    ]);
    assert_eq!(
        imports,
        [
            "crate::a uses crate::b::inner, in `crate::Bee`",
            "crate::b::inner uses crate::c, in `super::super::c::run`",
            "crate::c uses crate::a, in `a::A`",
        ]
    );
}

#[test]
fn a_parent_and_a_child_that_use_each_other_are_a_cycle() {
    for parent in [
        "mod child; struct Shared; fn f() { child::run() }",
        "mod child; struct Shared; use self::child::run;",
        "mod child; struct Shared; pub use child::run; fn f() { run() }",
    ] {
        for child in [
            "use super::Shared; pub fn run() {}",
            "use super::*; pub fn run() { Shared; }",
            "pub fn run() { use crate::parent::Shared; }",
        ] {
            let imports = cycles_in(&[
                ("lib.rs", "mod parent;"),
                ("parent.rs", parent),
                ("parent/child.rs", child),
            ]);
            assert_eq!(imports.len(), 2, "{parent}\n{child}");
        }
    }
}

#[test]
fn declarations_re_exports_tests_and_comments_make_no_cycle() {
    let root = "
        mod run; mod format;
        #[cfg(test)] mod tests;
        pub use run::run;
        pub struct Shared;
        /// See [`crate::run::run`].
        fn f(format: u8) -> u8 { let _ = \"crate::run::run\"; format }
        impl Shared { #[cfg(test)] fn g() { run::run() } }
        #[cfg(all(test, unix))] mod more_tests { use crate::run::run; }";
    let imports = cycles_in(&[
        ("lib.rs", root),
        ("run.rs", "use crate::Shared; pub fn run() {}"),
        ("format.rs", "use crate::Shared; use which::which;"),
    ]);
    assert_eq!(imports, [""; 0]);
}
