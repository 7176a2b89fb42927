//! Runs another crate's probe as ranks on this machine, with the isolation of the checks.

use std::path::Path;
use std::sync::mpsc;

use serde_json::{Map, Value};
use torchup_base::{Error, ErrorKind, Log, Result};

use super::{Deadlines, local_ranks, roll, watch};
use crate::VerifyTarget;
use crate::checks::Definition;
use crate::probe::Probes;

type Measured = Map<String, Value>;

/// Its probe can import `torchup_probes`, and finds its task as JSON in `TORCHUP_TASK`.
pub struct ProbeRunner<'a> {
    subject: &'a VerifyTarget<'a>,
    probes: Probes,
    check: Definition,
}

impl<'a> ProbeRunner<'a> {
    /// `module` is the dotted name of the one among `sources` that has `measure`.
    pub fn new(
        subject: &'a VerifyTarget<'a>,
        module: &'static str,
        sources: &[(&str, &str)],
    ) -> Result<Self> {
        let probes = Probes::unpack()?;
        sources
            .iter()
            .try_for_each(|(name, source)| probes.add(name, source))?;
        let like = Definition::distributed();
        Ok(Self {
            subject,
            probes,
            check: Definition {
                id: module,
                ..*like
            },
        })
    }

    /// `on_step` hears what rank 0 has measured, at each step that it begins and at its end.
    pub fn run(
        &self,
        task: &Value,
        ranks: usize,
        log: &Log,
        on_step: &mut dyn FnMut(&Measured),
    ) -> Result<()> {
        let Self {
            subject,
            probes,
            check,
        } = self;
        let command = |answer_file: &Path| {
            let _ = std::fs::remove_file(answer_file);
            let mut command = probes.command(&subject.python, check, subject, answer_file);
            // A check compiles one small kernel; a model has many.
            command
                .env("TORCHUP_TASK", task.to_string())
                .env_remove("TORCHINDUCTOR_COMPILE_THREADS");
            command
        };
        let ((sender, news), deadlines) = (
            mpsc::channel(),
            Deadlines {
                start: subject.deadline(),
                step: subject.deadline(),
            },
        );
        let probe = watch::Probe {
            subject,
            folder: probes.folder(),
            command: &command,
        };
        let reports = probe.run_ranks(&local_ranks(ranks)?, sender, || {
            roll::call(&news, ranks, deadlines, on_step)
        });
        let Some((report, trouble)) = reports
            .iter()
            .find_map(|report| Some((report, report.trouble.as_ref()?)))
        else {
            return Ok(());
        };
        log.line(&format!(
            "--- {task}, rank {}: {trouble}\n{}",
            report.rank, report.output
        ));
        let message = if ranks > 1 {
            format!("rank {} {trouble}", report.rank)
        } else {
            trouble.clone()
        };
        Err(
            match torchup_failures::explain_output(
                &report.output,
                torchup_failures::FailureContext {
                    settings: torchup_base::Settings::of_process(),
                    host: Some(subject.host),
                    venv: subject.python.ancestors().nth(2),
                },
            ) {
                Some(finding) => {
                    Error::new(&finding.kind, message, &finding.fix).in_layer(finding.layer)
                }
                None => Error::new(
                    ErrorKind::StepFailed,
                    message,
                    "the log has the traceback; `torchup doctor` examines the environment",
                ),
            },
        )
    }
}
