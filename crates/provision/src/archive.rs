//! Unpacks wheels, source packages and release archives.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use torchup_base::{Error, ErrorKind, IoContext, Result, files};
use zip::ZipArchive;

/// Unpacks a zip or a gzipped tar, neither of which may write outside `folder`.
///
/// Returns the single folder that the archive holds, or `folder` if it holds more.
pub(crate) fn unpack(archive: &Path, folder: &Path) -> Result<PathBuf> {
    files::create_dir(folder)?;
    let file = File::open(archive).or_could_not("read", archive)?;
    if let Err(cause) = extract(file, folder) {
        if cause.kind() == io::ErrorKind::StorageFull {
            return Err(Error::io("unpack into", folder, &cause));
        }
        let name = files::name_of(archive);
        return Err(Error::new(
            ErrorKind::BadArchive,
            format!("{name} is not a sound .tar.gz or zip archive: {cause}"),
            "get that file again",
        ));
    }
    match files::list(folder).as_slice() {
        [only] if only.is_dir() => Ok(only.clone()),
        _ => Ok(folder.to_owned()),
    }
}

fn extract(mut file: File, folder: &Path) -> io::Result<()> {
    let mut magic = [0; 2];
    let is_zip = file.read_exact(&mut magic).is_ok() && &magic == b"PK";
    file.rewind()?;
    if is_zip {
        Ok(ZipArchive::new(file)?.extract(folder)?)
    } else {
        tar::Archive::new(GzDecoder::new(file)).unpack(folder)
    }
}
