//! The whole output of every tool in one run, redacted.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::{Settings, files, redact};

const LOGS_KEPT: usize = 50;

/// Made on the first write, so that a run which starts no tool leaves no file.
/// A log that cannot be written never fails the work that it describes.
pub struct Log {
    folder: PathBuf,
    command: &'static str,
    file: OnceLock<Option<(PathBuf, File)>>,
}

impl Log {
    pub fn new(settings: &Settings, command: &'static str) -> Self {
        Self {
            folder: settings.cache_dir().join("logs"),
            command,
            file: OnceLock::new(),
        }
    }

    pub fn line(&self, line: &str) {
        if let Some((_, file)) = self.file.get_or_init(|| self.create()) {
            let _ = (&mut &*file).write_all(format!("{}\n", redact(line)).as_bytes());
        }
    }

    pub fn path(&self) -> Option<PathBuf> {
        self.file.get()?.as_ref().map(|(path, _)| path.clone())
    }

    fn create(&self) -> Option<(PathBuf, File)> {
        let folder = self.folder.clone();
        fs::create_dir_all(&folder).ok()?;
        for old in files::list(&folder).iter().rev().skip(LOGS_KEPT - 1) {
            let _ = fs::remove_file(old);
        }
        let seconds = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_secs();
        let path = folder.join(format!(
            "{seconds}-{}-{}.log",
            std::process::id(),
            self.command
        ));
        let file = File::options().create(true).append(true).open(&path).ok()?;
        Some((path, file))
    }
}
