//! A profile's own command, which passes by exiting with status 0.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::judge::context::{JudgeContext, JudgeResult};
use crate::judgement::Judgement;

#[derive(Deserialize, Serialize)]
pub(crate) struct CommandRun {
    pub(crate) program: String,
    pub(crate) succeeded: bool,
    /// How it ended, as in "exited with status 3".
    pub(crate) ending: String,
    /// The last line that it printed, which is empty if it printed nothing.
    pub(crate) last_line: String,
}

pub(crate) fn command(measurements: &Value, context: &JudgeContext) -> JudgeResult {
    let run = CommandRun::deserialize(measurements)?;
    if !run.succeeded {
        let detail = format!("{} {}: {}", run.program, run.ending, run.last_line);
        let suspects = context.environment.libraries_named_in(&run.last_line);
        let judgement = Judgement::fail(detail, "its whole output is in the log");
        return Ok(judgement.with_suspects(suspects));
    }
    if run.last_line.is_empty() {
        return Ok(Judgement::pass(format!("{} {}", run.program, run.ending)));
    }
    Ok(Judgement::pass(run.last_line))
}
