//! `doctor --markdown`: a block to paste into a bug report, which says nothing of who or where.

use regex::Regex;
use torchup_base::{Settings, files, redact};
use torchup_failures::{Diagnosis, Finding};

use crate::facts::Fact;

/// The variables that most often explain a failure.
const VARIABLES: [&str; 8] = [
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "HSA_OVERRIDE_GFX_VERSION",
    "CUDA_HOME",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "PYTHONPATH",
    "NCCL_SOCKET_IFNAME",
];

/// These user names identify nobody, and masking them would mask words of the report too.
const GENERIC_USER_NAMES: [&str; 6] = ["", "root", "user", "home", "torch", "nvidia"];

pub(super) fn markdown(settings: &Settings, facts: &[Fact], diagnosis: &Diagnosis) -> String {
    let mut lines = Vec::new();
    for fact in facts {
        lines.push(format!("{:12}{}", fact.name, fact.value));
    }
    for name in VARIABLES {
        // An empty value is shown too: an empty CUDA_VISIBLE_DEVICES hides every GPU.
        if let Some(value) = settings.raw(name).and_then(|value| value.to_str()) {
            lines.push(format!("{name}={value}"));
        }
    }
    for finding in &diagnosis.findings {
        lines.push(describe_finding("fault", finding));
    }
    for finding in &diagnosis.warnings {
        lines.push(describe_finding("warning", finding));
    }
    if diagnosis.findings.is_empty() {
        lines.push("\nNo fault found.".into());
    }

    // Without backticks, nothing in the text can end the block.
    let text = anonymize(settings, &lines.join("\n"))
        .replace('`', "'")
        .replace(|c: char| c.is_control() && c != '\n', " ");
    let version = env!("CARGO_PKG_VERSION");
    format!("### torchup {version} doctor\n\n```text\n{text}\n```")
}

fn describe_finding(heading: &str, finding: &Finding) -> String {
    format!(
        "\n{heading}: {} (layer: {})\n  {}",
        finding.kind, finding.layer, finding.cause
    )
}

/// Masks credentials, home folders, the ids of GPUs and the user's names.
fn anonymize(settings: &Settings, text: &str) -> String {
    let mut text = redact(text);
    let home = settings.home();
    // A home of `/` begins every path.
    if home.parent().is_some() {
        let pattern = format!(r"{}(/|\b)", regex::escape(&home.to_string_lossy()));
        text = replace_all(&text, &pattern, "~$1");
    }
    text = replace_all(&text, r"/(home|Users|users|user|u)/[^/\s:]+", "/$1/USER");
    text = replace_all(&text, r"\b(GPU|MIG)-[0-9a-fA-F-]{8,}", "$1-ID");
    for name in user_names(settings) {
        let pattern = format!(r"(^|[^[:alnum:]]){}($|[^[:alnum:]])", regex::escape(name));
        text = replace_all(&text, &pattern, "${1}USER$2");
    }
    text
}

fn user_names(settings: &Settings) -> Vec<&str> {
    let mut names: Vec<&str> = ["USER", "LOGNAME", "SUDO_USER"]
        .into_iter()
        .filter_map(|variable| settings.text(variable))
        .collect();
    names.push(files::name_of(settings.home()));
    names.retain(|name| !GENERIC_USER_NAMES.contains(name));
    names
}

fn replace_all(text: &str, pattern: &str, replacement: &str) -> String {
    match Regex::new(pattern) {
        Ok(regex) => regex.replace_all(text, replacement).into_owned(),
        // The user's text is escaped, so only a name of megabytes could fail to compile.
        Err(_) => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_homes_and_gpu_ids_are_masked() {
        let settings = Settings::from_variables(&[("HOME", "/data/ada"), ("USER", "alove")]);
        assert_eq!(
            anonymize(
                &settings,
                "/data/ada/venv /home/bob/lib /scratch/alove/x GPU-0123abcd-ef adapter"
            ),
            "~/venv /home/USER/lib /scratch/USER/x GPU-ID adapter"
        );
    }
}
