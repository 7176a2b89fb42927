//! A finished command, and assertions on it.

use std::process::Command;

use serde_json::Value;

#[derive(Debug)]
pub(crate) struct Output {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl From<std::process::Output> for Output {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Output {
    pub(crate) fn of(command: &mut Command) -> Self {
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

    #[track_caller]
    pub(crate) fn fails(self, status: i32, kind: &str) -> Self {
        let error = &self.json()["error"];
        assert_eq!(error["kind"], kind, "\n{}", self.stderr);
        assert!(
            error["message"].as_str().unwrap().len() > 5
                && error["fix"].as_str().unwrap().len() > 5
        );
        self.exits(status)
    }

    /// In what a person sees: stderr under `--json`, else either stream.
    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        let is_said = self.stderr.contains(text)
            || (!self.stdout.starts_with('{') && self.stdout.contains(text));
        assert!(
            is_said,
            "{text:?} is not in:\n{}\n{}",
            self.stdout, self.stderr
        );
        self
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        let json: Value = serde_json::from_str(&self.stdout)
            .unwrap_or_else(|_| panic!("not JSON:\n{}\n{}", self.stdout, self.stderr));
        assert_eq!(json["format"], 1);
        json
    }

    /// The kinds in the list `key`.
    pub(crate) fn kinds(&self, key: &str) -> Vec<String> {
        self.json()[key]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row["kind"].as_str().unwrap().into())
            .collect()
    }

    /// The first command in the first finding's fix that holds `word`.
    #[track_caller]
    pub(crate) fn fix_with(&self, word: &str) -> String {
        let fix = self.json()["findings"][0]["fix"]
            .as_str()
            .unwrap()
            .to_owned();
        let mut commands = fix.split('`').skip(1).step_by(2);
        commands
            .find(|command| command.contains(word))
            .unwrap_or_else(|| panic!("no {word} in: {fix}"))
            .into()
    }

    /// The ids in the list `key` that have this status.
    pub(crate) fn ids(&self, key: &str, status: &str) -> Vec<String> {
        let json = self.json();
        let rows = json[key]
            .as_array()
            .unwrap()
            .iter()
            .filter(|row| row["status"] == status);
        rows.map(|row| row["id"].as_str().unwrap().into()).collect()
    }

    #[track_caller]
    pub(crate) fn changes_nothing(self) -> Self {
        let output = self.succeeds();
        assert_eq!(
            output.ids("steps", "changed"),
            [""; 0],
            "\n{}",
            output.stderr
        );
        assert_eq!(output.json()["damage"], serde_json::json!([]));
        output
    }

    /// The text of a file that the run saved, by its path in the venv.
    #[track_caller]
    pub(crate) fn saved(&self, venv: &std::path::Path, file: &std::path::Path) -> String {
        let folder = self.json()["saved"]
            .as_str()
            .expect("nothing was saved")
            .to_owned();
        assert!(self.stderr.contains(&folder));
        std::fs::read_to_string(
            std::path::Path::new(&folder).join(file.strip_prefix(venv).unwrap()),
        )
        .unwrap()
    }
}
