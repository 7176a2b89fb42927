//! The tch program for one libtorch: prebuilt, cached, or built now.

use std::path::{Path, PathBuf};
use std::process::Command;

use torchup_base::{Error, Log, Result, digest, files, process};
use torchup_base::{ErrorKind, Scratch, dirs};

use super::libtorch::Libtorch;

const MANIFEST: &str = include_str!("../../../native-probe/Cargo.toml");
const SOURCE: &str = include_str!("../../../native-probe/src/main.rs");
const PROGRAM: &str = "torchup-native";

fn cached(torch: &Libtorch) -> PathBuf {
    let key = format!(
        "torch{}-{}-{}",
        torch.version,
        std::env::consts::ARCH,
        digest::key([MANIFEST, SOURCE])
    );
    dirs::cache().join("native").join(key).join(PROGRAM)
}

/// A prebuilt one beside torchup, else the cached one.
pub(super) fn find(torch: &Libtorch) -> Option<PathBuf> {
    let shipped = std::env::current_exe()
        .ok()
        .map(|own| own.with_file_name(format!("{PROGRAM}-{}", torch.version)));
    shipped
        .into_iter()
        .chain([cached(torch)])
        .find(|program| program.is_file())
}

pub(super) fn build(torch: &Libtorch, tch: &str, log: &Log) -> Result<PathBuf> {
    let usual = [
        dirs::home().join(".cargo/bin"),
        dirs::cache().join("rust/bin"),
    ];
    let cargo = which::which("cargo").ok().or_else(|| {
        usual
            .iter()
            .map(|folder| folder.join("cargo"))
            .find(|cargo| cargo.is_file())
    });
    let cargo = cargo.ok_or_else(|| {
        let fix = format!(
            "install Rust, or put a prebuilt {PROGRAM}-{} beside torchup",
            torch.version
        );
        Error::new(
            ErrorKind::NoCargo,
            "there is no cargo to build the native probe with",
            fix,
        )
    })?;
    let project = Scratch::new(torchup_base::Settings::of_process())?;
    files::create_dir(&project.path().join("src"))?;
    let lines = MANIFEST.lines().map(|line| {
        if line.starts_with("tch =") {
            format!("tch = \"{tch}\"\n")
        } else {
            format!("{line}\n")
        }
    });
    project.write("Cargo.toml", lines.collect::<String>())?;
    project.write("src/main.rs", SOURCE)?;

    let mut command = Command::new(&cargo);
    command
        .args(["build", "--release", "--target-dir", "target"])
        .current_dir(project.path());
    command
        .env(
            "PATH",
            dirs::path_with(cargo.parent().unwrap_or(Path::new("/"))),
        )
        .env("CARGO_RESOLVER_INCOMPATIBLE_RUST_VERSIONS", "fallback");
    // tch insists on one patch release, though the others of its series have the same interface.
    command
        .env("LIBTORCH", &torch.folder)
        .env("LIBTORCH_BYPASS_VERSION_CHECK", "1")
        .env_remove("LIBTORCH_USE_PYTORCH");
    command.env(
        "LIBTORCH_CXX11_ABI",
        if torch.has_old_abi() { "0" } else { "1" },
    );
    let finished = process::run_logged(&mut command, None, log, &mut |_| {})?;
    if !finished.succeeded() {
        let cause = finished
            .lines
            .iter()
            .find(|line| line.starts_with("error") || line.contains(" error: "))
            .cloned()
            .unwrap_or_default();
        return Err(Error::new(
            ErrorKind::BuildFailed,
            format!("the native probe did not build: {cause}"),
            "it needs crates and a C++ compiler; see the log",
        ));
    }
    files::rename(
        &project.path().join("target/release").join(PROGRAM),
        &cached(torch),
    )?;
    Ok(cached(torch))
}
