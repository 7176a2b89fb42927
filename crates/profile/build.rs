//! Embeds every file in `configs/tracks/`, so that a new track is a new file and nothing else.

use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("../../configs/tracks");
    println!("cargo::rerun-if-changed={}", folder.display());
    let mut paths: Vec<PathBuf> = fs::read_dir(folder)?
        .flatten()
        .map(|entry| entry.path())
        .collect();
    paths.retain(|path| {
        path.extension()
            .is_some_and(|extension| extension == "toml")
    });
    paths.sort();
    let row = |path: &PathBuf| {
        format!(
            "({:?}, include_str!({path:?})),",
            path.file_stem().unwrap_or_default()
        )
    };
    let rows: String = paths.iter().map(row).collect();
    Ok(fs::write(
        Path::new(&env::var("OUT_DIR")?).join("tracks.rs"),
        format!("&[{rows}]"),
    )?)
}
