//! Packs torchup's own source into the program, so that `--ssh` can build it on a machine of
//! another kind. A hash of that source names the build.

use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

const SOURCES: [&str; 6] = [
    "Cargo.lock",
    "Cargo.toml",
    "build.rs",
    "configs",
    "crates",
    "scripts/rust.sh",
];

#[expect(
    clippy::disallowed_methods,
    reason = "a build script has no `Settings`"
)]
fn main() -> Result<(), Box<dyn Error>> {
    // A new file here needs no change to any other. The other folders are not watched whole,
    // because Python writes its bytecode into them.
    println!("cargo::rerun-if-changed=configs");
    let mut archive = tar::Builder::new(Vec::new());
    for source in SOURCES {
        for path in files_under(source)? {
            println!("cargo::rerun-if-changed={}", path.display());
            let content = fs::read(&path)?;
            // Times and owners are left out, so that the same source gives the same hash.
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            header.set_mode(0o644);
            header.set_mtime(1);
            header.set_uid(0);
            header.set_gid(0);
            archive.append_data(&mut header, &path, content.as_slice())?;
        }
    }
    let archive = archive.into_inner()?;

    let hash = hex::encode(&Sha256::digest(&archive)[..6]);
    let version = std::env::var("CARGO_PKG_VERSION")?;
    println!("cargo::rustc-env=TORCHUP_BUILD_ID={version}-{hash}");

    let output = fs::File::create(Path::new(&std::env::var("OUT_DIR")?).join("source.tar.gz"))?;
    let mut compressor = GzEncoder::new(output, Compression::fast());
    std::io::copy(&mut archive.as_slice(), &mut compressor)?;
    compressor.finish()?;
    Ok(())
}

/// Returns the files in sorted order, without what builds and editors leave among them.
fn files_under(source: &str) -> Result<Vec<PathBuf>, walkdir::Error> {
    let entries = WalkDir::new(source).sort_by_file_name().into_iter();
    let mut files = Vec::new();
    for entry in entries.filter_entry(|entry| !is_leftover(&entry.file_name().to_string_lossy())) {
        let entry = entry?;
        if entry.file_type().is_file() {
            files.push(entry.into_path());
        }
    }
    Ok(files)
}

fn is_leftover(name: &str) -> bool {
    name.starts_with('.') || name.ends_with('~') || name == "target" || name == "__pycache__"
}
