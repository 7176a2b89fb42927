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
    /// The paths of the files that are executable.
    programs: Vec<String>,
}

impl Wheel {
    /// Makes a wheel with one package of the same name, which knows its `VERSION`.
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
            programs: Vec::new(),
        };
        wheel.file(&init, format!("VERSION = '{version}'\n"))
    }

    /// Makes a package that needs `lib`. Its script prints both versions, the answer of `lib`, and the venv.
    pub(crate) fn app(version: &str) -> Self {
        let main = "import sys, app, lib.core\ndef main():\n    print('app', app.VERSION, 'lib', lib.VERSION, lib.core.answer(), sys.prefix)\n";
        let entry_points = format!("app-{version}.dist-info/entry_points.txt");
        Self::new("app", version)
            .requires("lib")
            .file("app/cli.py", main)
            .file(&entry_points, "[console_scripts]\napp = app.cli:main\n")
    }

    /// Makes a package that gets its answer from a real shared library.
    pub(crate) fn lib(version: &str) -> Self {
        let core = "import ctypes, os\ndef answer():\n    return ctypes.CDLL(os.path.dirname(__file__) + '/libanswer.so').answer() + 0\n";
        Self::new("lib", version)
            .file("lib/core.py", core)
            .file("lib/libanswer.so", super::tools::shared_library())
    }

    /// Makes a stand-in with torch's name and `version.py`, for tests of what gets installed.
    /// `cuda` has the form "13.0".
    pub(crate) fn torch(version: &str, cuda: Option<&str>) -> Self {
        let cuda = match cuda {
            Some(cuda) => format!("'{cuda}'"),
            None => "None".into(),
        };
        Self::new("torch", version).file(
            "torch/version.py",
            format!("__version__ = '{version}'\ncuda = {cuda}\nhip = None\n"),
        )
    }

    /// Makes a stand-in for the torch in one of NVIDIA's images, which has a requirement that is not met.
    /// Its `torchrun` prints the venv that runs it.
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

    /// Adds a file, in place of any that has this path.
    pub(crate) fn file(mut self, path: &str, contents: impl AsRef<[u8]>) -> Self {
        self.files.retain(|(other, _)| other != path);
        self.files.push((path.into(), contents.as_ref().into()));
        self
    }

    /// Adds a file that is executable.
    pub(crate) fn program(mut self, path: &str, contents: impl AsRef<[u8]>) -> Self {
        self.programs.push(path.into());
        self.file(path, contents)
    }

    /// Writes the wheel into `folder`, and returns its path.
    pub(crate) fn write(self, folder: &Path) -> PathBuf {
        let file_name = format!("{}-{}-{}.whl", self.name, self.version, self.tag);
        let path = folder.join(file_name);
        std::fs::create_dir_all(folder).unwrap();
        let mut zip = zip::ZipWriter::new(File::create(&path).unwrap());
        let options =
            SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        let wheel = self.with_dist_info();
        for (name, contents) in wheel.files {
            let mode = if wheel.programs.contains(&name) {
                0o755
            } else {
                0o644
            };
            zip.start_file(name, options.unix_permissions(mode))
                .unwrap();
            zip.write_all(&contents).unwrap();
        }
        zip.finish().unwrap();
        path
    }

    fn with_dist_info(self) -> Self {
        let Self {
            name, version, tag, ..
        } = &self;
        let dist_info = format!("{name}-{version}.dist-info");
        let mut metadata = format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n");
        for requirement in &self.requires {
            metadata += &format!("Requires-Dist: {requirement}\n");
        }
        let description = format!("Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n");
        let wheel = self
            .file(&format!("{dist_info}/METADATA"), metadata)
            .file(&format!("{dist_info}/WHEEL"), description);

        let mut record = String::new();
        for (path, contents) in &wheel.files {
            record += &wheel.record_row(path, contents);
        }
        record += &format!("{dist_info}/RECORD,,\n");
        wheel.file(&format!("{dist_info}/RECORD"), record)
    }

    fn record_row(&self, path: &str, contents: &[u8]) -> String {
        let digest = if self.misrecorded == Some(path) {
            Sha256::digest(b"other")
        } else {
            Sha256::digest(contents)
        };
        format!(
            "\"{}\",sha256={},{}\n",
            path.replace('"', "\"\""),
            URL_SAFE_NO_PAD.encode(digest),
            contents.len()
        )
    }
}

/// Packs `folder` under the name `top`.
pub(crate) fn tar_gz(folder: &Path, top: &str, archive: &Path) {
    std::fs::create_dir_all(archive.parent().unwrap()).unwrap();
    let file = File::create(archive).unwrap();
    let gzip = flate2::write::GzEncoder::new(file, flate2::Compression::fast());
    let mut tar = tar::Builder::new(gzip);
    tar.follow_symlinks(false);
    tar.append_dir_all(top, folder).unwrap();
    tar.into_inner().unwrap().finish().unwrap();
}
