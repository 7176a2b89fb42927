//! `doctor --markdown`: a block to paste into a bug report, which says nothing of who or where.

use regex::Regex;
use torchup_base::{dirs, files, redact};
use torchup_diagnose::Diagnosis;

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

pub(crate) fn markdown(facts: &[(&str, String)], diagnosis: &Diagnosis) -> String {
    let mut lines: Vec<_> = facts
        .iter()
        .map(|(name, value)| format!("{name:12}{value}"))
        .collect();
    lines.extend(
        VARIABLES
            .iter()
            .filter_map(|name| Some(format!("{name}={}", std::env::var(name).ok()?))),
    );
    for (word, findings) in [
        ("fault", &diagnosis.findings),
        ("warning", &diagnosis.warnings),
    ] {
        for finding in findings {
            lines.extend([
                String::new(),
                format!("{word}: {} (layer: {})", finding.kind, finding.layer),
                format!("  {}", finding.cause),
            ]);
        }
    }
    lines.extend(
        diagnosis
            .findings
            .is_empty()
            .then(|| "\nNo fault found.".into()),
    );
    // Without backticks, nothing in it can end the block.
    let text = anonymous(&lines.join("\n"))
        .replace('`', "'")
        .replace(|c: char| c.is_control() && c != '\n', " ");
    format!(
        "### torchup {} doctor\n\n```text\n{text}\n```",
        env!("CARGO_PKG_VERSION")
    )
}

fn anonymous(text: &str) -> String {
    let mask = |text: String, pattern: &str, with: &str| {
        Regex::new(pattern).map_or(text.clone(), |regex| {
            regex.replace_all(&text, with).into_owned()
        })
    };
    let home = dirs::home();
    let mut text = redact(text);
    if home.parent().is_some() {
        text = mask(
            text,
            &format!(r"{}(/|\b)", regex::escape(&home.to_string_lossy())),
            "~$1",
        );
    }
    text = mask(text, r"/(home|Users|users|user|u)/[^/\s:]+", "/$1/USER");
    text = mask(text, r"\b(GPU|MIG)-[0-9a-fA-F-]{8,}", "$1-ID");
    let names = ["USER", "LOGNAME", "SUDO_USER"]
        .into_iter()
        .filter_map(dirs::env_text)
        .chain([files::name_of(&home).to_owned()]);
    // These name nobody, and are words of the report too.
    for name in names
        .filter(|name| !["", "root", "user", "home", "torch", "nvidia"].contains(&name.as_str()))
    {
        text = mask(
            text,
            &format!(r"(^|[^[:alnum:]]){}($|[^[:alnum:]])", regex::escape(&name)),
            "${1}USER$2",
        );
    }
    text
}
