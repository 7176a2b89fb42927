//! Makes a wheel of the uv program, for a bundle whose index has none.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use pep440_rs::Version;
use torchup_base::{digest, files};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

/// Writes a wheel that installs `program` as the script `uv`. Its tag is taken from its name.
pub(super) fn write(program: &Path, version: &Version, wheel: &Path) -> io::Result<()> {
    let stem = format!("uv-{version}");
    let tag = files::name_of(wheel)
        .trim_start_matches(&format!("{stem}-"))
        .trim_end_matches(".whl");
    let metadata = format!("Metadata-Version: 2.1\nName: uv\nVersion: {version}\n");
    let wheel_facts =
        format!("Wheel-Version: 1.0\nGenerator: torchup\nRoot-Is-Purelib: false\nTag: {tag}\n");
    let entries = [
        (".data/scripts/uv", fs::read(program)?, 0o755),
        (".dist-info/METADATA", metadata.into_bytes(), 0o644),
        (".dist-info/WHEEL", wheel_facts.into_bytes(), 0o644),
    ];

    let mut zip = ZipWriter::new(File::create(wheel)?);
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    let mut record = String::new();
    for (suffix, contents, mode) in entries {
        zip.start_file(format!("{stem}{suffix}"), options.unix_permissions(mode))?;
        zip.write_all(&contents)?;
        let hash = URL_SAFE_NO_PAD.encode(digest::of_bytes(&contents));
        record += &format!("{stem}{suffix},sha256={hash},{}\n", contents.len());
    }
    let record_name = format!("{stem}.dist-info/RECORD");
    record += &format!("{record_name},,\n");
    zip.start_file(record_name, options)?;
    zip.write_all(record.as_bytes())?;
    zip.finish()?;
    Ok(())
}
