//! Runs a profile's own check, which is a command.

use std::process::Command;
use std::time::Duration;

use torchup_base::{Error, ErrorKind, process};
use torchup_profile::CheckCommand;

use crate::answer::Answer;
use crate::definition::FunctionContext;
use crate::judge::command::CommandRun;

const MAX_QUOTED_CHARS: usize = 200;

pub(crate) fn run(context: &FunctionContext) -> Answer {
    let environment = &context.environment;
    let Some(check) = find_command(context) else {
        return not_started("the profile has no such command", "correct `id`");
    };
    let Some((program, args)) = check.run.split_first() else {
        return not_started("it names no program", "correct `run`");
    };
    let mut command = Command::new(program);
    command.args(args).current_dir(&check.folder);
    environment.activate(&mut command);
    environment.leave_launchers_job(&mut command);
    process::adopt_orphans(&mut command);
    let deadline = match check.timeout {
        Some(seconds) => Duration::from_secs(seconds.into()),
        None => environment.deadline,
    };
    let finished = match process::run(&mut command, Some(deadline), &mut |_| {}) {
        Ok(finished) => finished,
        Err(error) => {
            let fix = format!("correct `run`; it starts in {}", check.folder.display());
            return not_started(&error.message, &fix);
        }
    };
    context.transcript.add(&format!(
        "--- check {}: {}\n{}",
        check.id,
        finished.ending,
        finished.lines.join("\n")
    ));
    let last_line = finished.tail(1).concat();
    Answer::from_measurements(&CommandRun {
        program: program.clone(),
        succeeded: finished.succeeded(),
        ending: finished.ending.to_string(),
        last_line: last_line.chars().take(MAX_QUOTED_CHARS).collect(),
    })
}

fn find_command<'a>(context: &FunctionContext<'a>) -> Option<&'a CheckCommand> {
    let commands = &context.environment.profile?.verify.commands;
    commands.iter().find(|command| command.id == context.id)
}

fn not_started(message: &str, fix: &str) -> Answer {
    Answer::NotStarted(Error::new(ErrorKind::CommandNotRunnable, message, fix))
}
