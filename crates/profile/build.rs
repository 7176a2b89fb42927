//! Embeds every file in `configs/tracks/`, so that a new track is a new file and nothing else.

use std::error::Error;
use std::ffi::OsStr;
use std::fmt::Write;
use std::fs;
use std::path::Path;

#[expect(
    clippy::disallowed_methods,
    reason = "a build script has no `Settings`"
)]
fn main() -> Result<(), Box<dyn Error>> {
    let manifest_dir = std::env::var("CARGO_MANIFEST_DIR")?;
    let out_dir = std::env::var("OUT_DIR")?;

    let folder = Path::new(&manifest_dir).join("../../configs/tracks");
    println!("cargo::rerun-if-changed={}", folder.display());

    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension() == Some(OsStr::new("toml")) {
            paths.push(path);
        }
    }
    paths.sort();

    // The output is a Rust expression: a slice that holds each track's name and text.
    let mut source = String::from("&[\n");
    for path in paths {
        let name = path.file_stem().ok_or("a track's file has no name")?;
        writeln!(source, "    ({name:?}, include_str!({path:?})),")?;
    }
    source.push_str("]\n");

    fs::write(Path::new(&out_dir).join("tracks.rs"), source)?;
    Ok(())
}
