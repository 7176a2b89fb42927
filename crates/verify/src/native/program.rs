//! The tch program for one libtorch: prebuilt, cached, or built on demand.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use torchup_base::process::{self, Finished};
use torchup_base::{Error, ErrorKind, Log, Result, Scratch, Settings, digest, files};

use crate::native::libtorch::Libtorch;

const MANIFEST: &str = include_str!("../../../native-probe/Cargo.toml");
const SOURCE: &str = include_str!("../../../native-probe/src/main.rs");
const TCH_RELEASES: &str = include_str!("../../../../configs/native-probe.toml");
const PROGRAM: &str = "torchup-native";

/// Returns the prebuilt program beside torchup if there is one, else the cached one.
pub(super) fn find(torch: &Libtorch, settings: &Settings) -> Option<PathBuf> {
    if let Ok(torchup) = env::current_exe() {
        let prebuilt = torchup.with_file_name(prebuilt_name(torch));
        if prebuilt.is_file() {
            return Some(prebuilt);
        }
    }
    let cached = cached_path(torch, settings);
    if cached.is_file() { Some(cached) } else { None }
}

/// Returns the release of tch that goes with a release of torch, if torchup knows one.
pub(super) fn tch_release(torch_release: &str) -> Option<String> {
    let mut releases: BTreeMap<String, String> =
        toml::from_str(TCH_RELEASES).expect("the embedded table is valid");
    releases.remove(torch_release)
}

/// Builds the program with this release of tch, and returns its path in the cache.
pub(super) fn build(
    torch: &Libtorch,
    tch: &str,
    settings: &Settings,
    log: &Log,
) -> Result<PathBuf> {
    let Some(cargo) = find_cargo(settings) else {
        return Err(Error::new(
            ErrorKind::NoCargo,
            "there is no cargo to build the native probe with",
            format!(
                "install Rust, or put a prebuilt {} beside torchup",
                prebuilt_name(torch)
            ),
        ));
    };
    let project = Scratch::new(settings)?;
    files::create_dir(&project.path().join("src"))?;
    project.write("Cargo.toml", manifest_with_tch(tch))?;
    project.write("src/main.rs", SOURCE)?;

    let cargo_folder = cargo.parent().unwrap_or(Path::new("/"));
    let cxx11_abi = if torch.has_old_abi() { "0" } else { "1" };
    let mut command = Command::new(&cargo);
    command
        .args(["build", "--release", "--target-dir", "target"])
        .current_dir(project.path())
        .env("PATH", settings.path_with(cargo_folder))
        .env("CARGO_RESOLVER_INCOMPATIBLE_RUST_VERSIONS", "fallback")
        .env("LIBTORCH", &torch.folder)
        .env("LIBTORCH_CXX11_ABI", cxx11_abi)
        .env_remove("LIBTORCH_USE_PYTORCH");
    // tch insists on one patch release, though the others of its series have the same interface.
    command.env("LIBTORCH_BYPASS_VERSION_CHECK", "1");
    let finished = process::run_logged(&mut command, None, log, &mut |_| {})?;
    if !finished.succeeded() {
        return Err(Error::new(
            ErrorKind::BuildFailed,
            format!("the native probe did not build: {}", first_error(&finished)),
            "it needs crates and a C++ compiler; see the log",
        ));
    }
    let cached = cached_path(torch, settings);
    files::rename(
        &project.path().join("target/release").join(PROGRAM),
        &cached,
    )?;
    Ok(cached)
}

fn prebuilt_name(torch: &Libtorch) -> String {
    format!("{PROGRAM}-{}", torch.version)
}

fn cached_path(torch: &Libtorch, settings: &Settings) -> PathBuf {
    let key = format!(
        "torch{}-{}-{}",
        torch.version,
        env::consts::ARCH,
        digest::key([MANIFEST, SOURCE])
    );
    settings.cache_dir().join("native").join(key).join(PROGRAM)
}

fn find_cargo(settings: &Settings) -> Option<PathBuf> {
    if let Some(cargo) = settings.which("cargo") {
        return Some(cargo);
    }
    let usual_places = [
        settings.home().join(".cargo/bin/cargo"),
        settings.cache_dir().join("rust/bin/cargo"),
    ];
    usual_places.into_iter().find(|cargo| cargo.is_file())
}

fn manifest_with_tch(tch: &str) -> String {
    let mut manifest = String::new();
    for line in MANIFEST.lines() {
        if line.starts_with("tch =") {
            manifest += &format!("tch = \"{tch}\"");
        } else {
            manifest += line;
        }
        manifest.push('\n');
    }
    manifest
}

/// Returns the first line in which cargo or the C++ compiler reports an error, if there is one.
fn first_error(finished: &Finished) -> &str {
    for line in &finished.lines {
        if line.starts_with("error") || line.contains(" error: ") {
            return line;
        }
    }
    ""
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manifest_gets_the_tch_of_a_known_torch() {
        let tch = tch_release("2.13").unwrap();
        assert!(manifest_with_tch(&tch).contains(&format!("\ntch = \"{tch}\"\n")));
        assert_eq!(tch_release("1.0"), None);
    }
}
