//! A profile's own check: a command that passes by exiting with status 0.

use std::process::Command;
use std::time::Duration;

use torchup_base::process;
use torchup_profile::CheckCommand;

use crate::VerifyTarget;
use crate::judgement::Judgement;
use crate::transcript::Transcript;

pub(crate) fn run(check: &CheckCommand, subject: &VerifyTarget, log: &Transcript) -> Judgement {
    let Some((program, args)) = check.run.split_first() else {
        return Judgement::fail("it names no program", "correct `run`");
    };
    let mut command = Command::new(program);
    subject.activate(command.args(args).current_dir(&check.folder));
    let deadline = check.timeout.map_or(subject.deadline(), |seconds| {
        Duration::from_secs(seconds.into())
    });
    match process::run(&mut command, Some(deadline), &mut |_| {}) {
        Ok(finished) => {
            log.add(&format!(
                "--- check {}: {}\n{}",
                check.id,
                finished.ending,
                finished.lines.join("\n")
            ));
            let last_words: String = finished.tail(1).concat().chars().take(200).collect();
            match (finished.succeeded(), last_words.is_empty()) {
                (true, true) => Judgement::pass(format!("{program} {}", finished.ending)),
                (true, false) => Judgement::pass(last_words),
                (false, _) => Judgement::fail(
                    format!("{program} {}: {last_words}", finished.ending),
                    "its whole output is in the log",
                ),
            }
        }
        Err(error) => Judgement::fail(
            &error.message,
            format!("correct `run`; it starts in {}", check.folder.display()),
        ),
    }
}
