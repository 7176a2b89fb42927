//! Tiny wheels and source packages.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};
use zip::write::SimpleFileOptions;

#[derive(Clone)]
pub(crate) struct Wheel {
    name: String,
    version: String,
    pub(crate) tag: String,
    /// RECORD gives this file a wrong hash.
    pub(crate) misrecorded: Option<&'static str>,
    requires: Vec<String>,
    files: Vec<(String, Vec<u8>)>,
}

impl Wheel {
    /// One package of its name, which knows its `VERSION`.
    pub(crate) fn new(name: &str, version: &str) -> Self {
        let name = name.replace('-', "_");
        let init = format!("{name}/__init__.py");
        let wheel = Self {
            name,
            version: version.into(),
            tag: "py3-none-any".into(),
            misrecorded: None,
            requires: Vec::new(),
            files: Vec::new(),
        };
        wheel.file(&init, format!("VERSION = '{version}'\n"))
    }

    pub(crate) fn app(version: &str) -> Self {
        let main = "import sys, app, lib.core\ndef main():\n    print('app', app.VERSION, 'lib', lib.VERSION, lib.core.answer(), sys.prefix)\n";
        let entry_points = format!("app-{version}.dist-info/entry_points.txt");
        Self::new("app", version)
            .requires("lib")
            .file("app/cli.py", main)
            .file(&entry_points, "[console_scripts]\napp = app.cli:main\n")
    }

    pub(crate) fn lib(version: &str) -> Self {
        let core = "import ctypes, os\ndef answer():\n    return ctypes.CDLL(os.path.dirname(__file__) + '/libanswer.so').answer() + 0\n";
        Self::new("lib", version)
            .file("lib/core.py", core)
            .file("lib/libanswer.so", super::tools::shared_library())
    }

    /// A stand-in with torch's name and `version.py`, for tests of what gets installed. `cuda` is as in "13.0".
    pub(crate) fn torch(version: &str, cuda: Option<&str>) -> Self {
        let cuda = cuda.map_or("None".into(), |cuda| format!("'{cuda}'"));
        Self::new("torch", version).file(
            "torch/version.py",
            format!("__version__ = '{version}'\ncuda = {cuda}\nhip = None\n"),
        )
    }

    /// With a `torchrun` that says which venv runs it, and a requirement that is not met, as images have.
    pub(crate) fn ngc_torch(version: &str) -> Self {
        Self::torch(version, Some("13.0"))
            .requires("sympy==1.13.1")
            .file(
                "torch/run.py",
                "import sys\ndef main():\n    print(sys.prefix)\n",
            )
            .file(
                &format!("torch-{version}.dist-info/entry_points.txt"),
                "[console_scripts]\ntorchrun = torch.run:main\n",
            )
    }

    pub(crate) fn without_package(mut self) -> Self {
        self.files.clear();
        self
    }

    pub(crate) fn requires(mut self, requirement: &str) -> Self {
        self.requires.push(requirement.into());
        self
    }

    pub(crate) fn file(mut self, path: &str, contents: impl AsRef<[u8]>) -> Self {
        self.files.retain(|(other, _)| other != path);
        self.files.push((path.into(), contents.as_ref().into()));
        self
    }

    pub(crate) fn write(self, folder: &Path) -> PathBuf {
        let Self {
            name, version, tag, ..
        } = self.clone();
        let info = format!("{name}-{version}.dist-info");
        let requires: String = self
            .requires
            .iter()
            .map(|need| format!("Requires-Dist: {need}\n"))
            .collect();
        let wheel = self
            .file(
                &format!("{info}/METADATA"),
                format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}"),
            )
            .file(
                &format!("{info}/WHEEL"),
                format!("Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n"),
            );
        let row = |(path, contents): &(String, Vec<u8>)| {
            let hashed = if wheel.misrecorded == Some(path) {
                b"other"
            } else {
                &contents[..]
            };
            format!(
                "\"{}\",sha256={},{}\n",
                path.replace('"', "\"\""),
                URL_SAFE_NO_PAD.encode(Sha256::digest(hashed)),
                contents.len()
            )
        };
        let record =
            wheel.files.iter().map(row).collect::<String>() + &format!("{info}/RECORD,,\n");

        std::fs::create_dir_all(folder).unwrap();
        let path = folder.join(format!("{name}-{version}-{tag}.whl"));
        let mut zip = zip::ZipWriter::new(File::create(&path).unwrap());
        for (name, contents) in wheel.file(&format!("{info}/RECORD"), record).files {
            zip.start_file(
                name,
                SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored),
            )
            .unwrap();
            zip.write_all(&contents).unwrap();
        }
        zip.finish().unwrap();
        path
    }
}

/// Packs `folder` under the name `top`.
pub(crate) fn tar_gz(folder: &Path, top: &str, archive: &Path) {
    std::fs::create_dir_all(archive.parent().unwrap()).unwrap();
    let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(
        File::create(archive).unwrap(),
        flate2::Compression::fast(),
    ));
    tar.follow_symlinks(false);
    tar.append_dir_all(top, folder).unwrap();
    tar.into_inner().unwrap().finish().unwrap();
}
