//! Unpacks wheels, source packages and release archives.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use torchup_base::{Error, ErrorKind, IoContext, Result, files};
use zip::ZipArchive;

/// Unpacks a zip or a gzipped tar, neither of which may write outside `folder`.
/// Gives the single folder that the archive holds, or else `folder`.
pub(crate) fn unpack(archive: &Path, folder: &Path) -> Result<PathBuf> {
    files::create_dir(folder)?;
    let mut magic = [0; 2];
    let is_zip = File::open(archive)
        .or_could_not("read", archive)?
        .read_exact(&mut magic)
        .is_ok()
        && &magic == b"PK";
    let unpacked = File::open(archive).and_then(|file| {
        if is_zip {
            ZipArchive::new(file)
                .and_then(|mut zip| zip.extract(folder))
                .map_err(io::Error::from)
        } else {
            tar::Archive::new(GzDecoder::new(file)).unpack(folder)
        }
    });
    match unpacked {
        Err(cause) if cause.kind() == io::ErrorKind::StorageFull => {
            Err(Error::io("unpack into", folder, &cause))
        }
        Err(cause) => Err(Error::new(
            ErrorKind::BadArchive,
            format!(
                "{} is not a sound .tar.gz or zip archive: {cause}",
                files::name_of(archive)
            ),
            "get that file again",
        )),
        Ok(()) => Ok(match files::list(folder).as_slice() {
            [only] if only.is_dir() => only.clone(),
            _ => folder.to_owned(),
        }),
    }
}

/// Writes a zip archive that holds `file` under `name`.
pub(crate) fn zip_one(file: &Path, name: &str, archive: &Path) -> Result<()> {
    let write = || -> io::Result<()> {
        let mut zip = zip::ZipWriter::new(File::create(archive)?);
        zip.start_file(
            name,
            zip::write::SimpleFileOptions::default()
                .compression_method(zip::CompressionMethod::Stored),
        )?;
        io::copy(&mut File::open(file)?, &mut zip)?;
        Ok(zip.finish().map(drop)?)
    };
    write().or_could_not("write", archive)
}
