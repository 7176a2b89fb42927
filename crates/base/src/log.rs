//! The log of one run: the output of every tool, with credentials masked.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use crate::files;
use crate::secrets::redact;
use crate::settings::Settings;

const LOGS_KEPT: usize = 50;

/// A log file in torchup's cache. Clones are cheap, and write to the same file.
///
/// The file is made by the first [`Log::line`], so a run that starts no tool leaves none. A log
/// that cannot be written never fails the work that it describes.
#[derive(Clone)]
pub struct Log {
    state: Arc<Mutex<State>>,
}

enum State {
    /// The file has not been needed yet.
    Pending {
        folder: PathBuf,
        command: &'static str,
        notes: Vec<String>,
    },
    Open {
        path: PathBuf,
        file: File,
    },
    /// The file could not be made.
    Unavailable,
}

impl Log {
    /// Prepares a log whose file will be named after `command`, such as "up".
    pub fn new(settings: &Settings, command: &'static str) -> Self {
        let state = State::Pending {
            folder: settings.cache_dir().join("logs"),
            command,
            notes: Vec::new(),
        };
        Self {
            state: Arc::new(Mutex::new(state)),
        }
    }

    /// Writes a line, and makes the file first if there is none.
    pub fn line(&self, line: &str) {
        let mut state = self.lock();
        if let State::Pending {
            folder,
            command,
            notes,
        } = &*state
        {
            *state = open(folder, command, notes).unwrap_or(State::Unavailable);
        }
        if let State::Open { file, .. } = &mut *state {
            write_line(file, line);
        }
    }

    /// Writes a line that is not worth a file by itself. It waits in memory until there is one.
    pub fn note(&self, line: &str) {
        match &mut *self.lock() {
            State::Pending { notes, .. } => notes.push(line.to_owned()),
            State::Open { file, .. } => write_line(file, line),
            State::Unavailable => {}
        }
    }

    /// Returns the path of the file, if it has been made.
    pub fn path(&self) -> Option<PathBuf> {
        match &*self.lock() {
            State::Open { path, .. } => Some(path.clone()),
            State::Pending { .. } | State::Unavailable => None,
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Makes the file, and writes the notes that have waited for it.
fn open(folder: &Path, command: &str, notes: &[String]) -> io::Result<State> {
    fs::create_dir_all(folder)?;
    remove_old_logs(folder);
    let seconds = match SystemTime::now().duration_since(UNIX_EPOCH) {
        Ok(since_epoch) => since_epoch.as_secs(),
        Err(_) => 0,
    };
    let path = folder.join(format!("{seconds}-{}-{command}.log", std::process::id()));
    let mut file = File::options().create(true).append(true).open(&path)?;
    for note in notes {
        write_line(&mut file, note);
    }
    Ok(State::Open { path, file })
}

/// Makes room for one more log. A name starts with the time, so the oldest logs sort first.
fn remove_old_logs(folder: &Path) {
    for old in files::list(folder).iter().rev().skip(LOGS_KEPT - 1) {
        // Another run may have removed it first.
        let _ = fs::remove_file(old);
    }
}

fn write_line(file: &mut File, line: &str) {
    let mut line = redact(line);
    line.push('\n');
    // A full disk is reported by the work that it stops, not by the log.
    let _ = file.write_all(line.as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn log_in(home: &Path) -> Log {
        let settings = Settings::from_variables(&[("HOME", home.to_str().unwrap())]);
        Log::new(&settings, "up")
    }

    #[test]
    fn notes_wait_for_the_first_line() {
        let home = tempfile::tempdir().unwrap();
        let log = log_in(home.path());
        let clone = log.clone();
        std::thread::spawn(move || clone.note("chose https://me:pw@a.example/"))
            .join()
            .unwrap();
        assert_eq!(log.path(), None);
        assert!(files::list(home.path()).is_empty());

        log.line("$ uv");
        log.note("later");
        assert_eq!(
            fs::read_to_string(log.path().unwrap()).unwrap(),
            "chose https://****@a.example/\n$ uv\nlater\n"
        );
    }

    #[test]
    fn a_log_that_cannot_be_made_is_no_error() {
        let home = tempfile::NamedTempFile::new().unwrap();
        let log = log_in(home.path());
        log.line("$ uv");
        log.note("later");
        assert_eq!(log.path(), None);
    }
}
