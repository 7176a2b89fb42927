//! A finished command, and assertions on it.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

#[derive(Debug)]
pub(crate) struct Output {
    /// The exit status, or `None` after a signal.
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl From<std::process::Output> for Output {
    fn from(output: std::process::Output) -> Self {
        Self {
            status: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }
}

impl Output {
    /// Runs a command to its end.
    pub(crate) fn capture(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub(crate) fn exits(self, status: i32) -> Self {
        assert_eq!(
            self.status,
            Some(status),
            "\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub(crate) fn succeeds(self) -> Self {
        self.exits(0)
    }

    /// Asserts the exit status, and that the JSON has an error of this kind with a message and a fix.
    #[track_caller]
    pub(crate) fn fails(self, status: i32, kind: &str) -> Self {
        let error = &self.json()["error"];
        assert_eq!(error["kind"], kind, "\n{}", self.stderr);
        assert!(error["message"].as_str().unwrap().len() > 5);
        assert!(error["fix"].as_str().unwrap().len() > 5);
        self.exits(status)
    }

    /// Returns the object of the one machine of `--ssh`, after asserting its exit status.
    #[track_caller]
    pub(crate) fn host_result(self, status: i32) -> Value {
        let json = self.exits(status).json();
        assert_eq!(json["hosts"].as_array().unwrap().len(), 1);
        assert_eq!(json["hosts"][0]["exit"], status);
        json["hosts"][0]["result"].clone()
    }

    /// Asserts that a person sees `text`. They see stderr, and stdout too unless it holds JSON.
    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        let is_json = self.stdout.starts_with('{');
        let is_said = self.stderr.contains(text) || (!is_json && self.stdout.contains(text));
        assert!(
            is_said,
            "{text:?} is not in:\n{}\n{}",
            self.stdout, self.stderr
        );
        self
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        let Ok(json) = serde_json::from_str::<Value>(&self.stdout) else {
            panic!("not JSON:\n{}\n{}", self.stdout, self.stderr);
        };
        assert_eq!(json["format"], 1);
        json
    }

    /// Returns the `kind` of each row in the list `key`.
    pub(crate) fn kinds(&self, key: &str) -> Vec<String> {
        let json = self.json();
        let rows = json[key].as_array().unwrap();
        rows.iter()
            .map(|row| row["kind"].as_str().unwrap().into())
            .collect()
    }

    /// Returns the `id` of each row in the list `key` that has this status.
    pub(crate) fn ids(&self, key: &str, status: &str) -> Vec<String> {
        let json = self.json();
        let rows = json[key].as_array().unwrap();
        rows.iter()
            .filter(|row| row["status"] == status)
            .map(|row| row["id"].as_str().unwrap().into())
            .collect()
    }

    /// Returns each of the `changes` as "NAME FROM TO", with a dash for an absent package.
    pub(crate) fn changes(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for change in self.json()["changes"].as_array().unwrap() {
            let words = ["name", "from", "to"].map(|key| change[key].as_str().unwrap_or("-"));
            lines.push(words.join(" "));
        }
        lines
    }

    /// Returns the first command that holds `word`, out of the fix of the first finding.
    #[track_caller]
    pub(crate) fn fix_with(&self, word: &str) -> String {
        let json = self.json();
        let fix = json["findings"][0]["fix"].as_str().unwrap();
        // Commands stand between backticks, so they are every second piece.
        for command in fix.split('`').skip(1).step_by(2) {
            if command.contains(word) {
                return command.into();
            }
        }
        panic!("no {word} in: {fix}");
    }

    /// Asserts that `up` has succeeded, changed no step and found no damage.
    #[track_caller]
    pub(crate) fn changes_nothing(self) -> Self {
        let output = self.succeeds();
        let changed = output.ids("steps", "changed");
        assert_eq!(changed, [""; 0], "\n{}", output.stderr);
        assert_eq!(output.json()["damage"], serde_json::json!([]));
        output
    }

    /// Returns the text of the copy that `up` has saved of `file`, which is a path in `venv`.
    #[track_caller]
    pub(crate) fn saved(&self, venv: &Path, file: &Path) -> String {
        let json = self.json();
        let folder = json["saved"].as_str().expect("nothing was saved");
        assert!(self.stderr.contains(folder));
        let copy = Path::new(folder).join(file.strip_prefix(venv).unwrap());
        std::fs::read_to_string(copy).unwrap()
    }
}
