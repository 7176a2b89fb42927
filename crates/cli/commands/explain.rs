//! `torchup explain`.

use std::fs::File;
use std::io::IsTerminal;
use std::path::Path;

use torchup_base::{Error, ErrorKind, Result};
use torchup_diagnose::Explainer;

use crate::outcome::Outcome;
use crate::ui::Ui;

pub(crate) fn explain(file: Option<&Path>, ui: &Ui) -> Result<Outcome> {
    let mut explainer = Explainer::new();
    let name = file.unwrap_or(Path::new("-"));
    let read = if name == Path::new("-") {
        if std::io::stdin().is_terminal() {
            ui.status_line("Paste the log, then press Ctrl-D.");
        }
        explainer.read(std::io::stdin().lock())
    } else {
        File::open(name).and_then(|file| explainer.read(file))
    };
    read.map_err(|cause| {
        Error::bad_input(
            ErrorKind::BadLog,
            format!("{}: cannot read this log: {cause}", name.display()),
            "check the path",
        )
    })?;
    let settings = torchup_base::Settings::of_process();
    let host = std::cell::LazyCell::new(|| torchup_host::detect(settings));
    let diagnosis = explainer.finish(settings, None, &|| &host);
    ui.diagnosis(&diagnosis);
    if diagnosis.findings.is_empty() {
        ui.result_paragraph(
            "This log shows no failure of the environment that torchup knows. The cause may be in the program itself; \
             `torchup doctor` examines the environment.",
        );
    }
    let mut outcome = Outcome::default().with_all(&diagnosis);
    outcome.is_negative = diagnosis.findings.is_empty();
    Ok(outcome)
}
