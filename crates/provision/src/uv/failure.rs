//! From a failed tool's output to its cause and the lines that show it.

use torchup_base::Error;
use torchup_base::ErrorKind;
use torchup_base::process::Finished;

use crate::job::Job;

const MAX_LINES: usize = 12;
const MAX_LINE_CHARS: usize = 400;

/// `doing` completes "could not …".
pub(crate) fn explain(job: &Job, finished: &Finished, doing: &str) -> Error {
    let error = match torchup_failures::explain_output(
        &finished.lines.join("\n"),
        torchup_failures::FailureContext {
            settings: torchup_base::Settings::of_process(),
            host: Some(job.request.host),
            venv: Some(job.venv().path()),
        },
    ) {
        Some(finding) => finding.to_error(doing),
        None => Error::new(
            ErrorKind::StepFailed,
            format!("could not {doing}: the tool {}", finished.ending),
            "see the lines above, and the log",
        ),
    };
    error
        .with_excerpt(excerpt(&finished.lines))
        .with_log(job.log.path())
}

/// The index has answered, and has nothing that fits.
pub(crate) fn is_unavailable(error: &Error) -> bool {
    matches!(
        error.kind.to_string().as_str(),
        "package-not-found" | "no-solution" | "no-wheel-for-platform"
    )
}

/// uv's chain of causes.
fn is_a_cause(line: &str) -> bool {
    ["cause: ", "Caused by: ", "╰─▶ "]
        .iter()
        .any(|start| line.trim().starts_with(start))
}

/// A compiler's first errors if there are any; else a traceback's end; else uv's own error; else the last lines.
fn excerpt(lines: &[String]) -> Vec<String> {
    let lines: Vec<_> = lines
        .iter()
        .map(|line| line.trim_end())
        .filter(|line| !line.trim().is_empty())
        .collect();
    let is_source_error = |line: &&str| {
        [
            ": error",
            ": fatal error",
            "nvcc fatal",
            "undefined reference",
        ]
        .iter()
        .any(|mark| line.contains(mark))
            && !is_a_cause(line)
    };
    let own_error = lines
        .iter()
        .rposition(|line| line.starts_with("error:") || line.trim_start().starts_with('×'));
    let before_own = &lines[..own_error.unwrap_or(lines.len())];
    let shown = if let Some(first) = before_own.iter().position(is_source_error) {
        let rest = &before_own[first..];
        &rest[..rest
            .iter()
            .position(|line| line.starts_with("ninja:") || line.starts_with("Traceback"))
            .unwrap_or(rest.len())]
    } else if own_error.is_some() && !lines.iter().any(|line| line.contains("build backend")) {
        &lines[before_own.len()..]
    } else {
        let output = if before_own.len() > 1 {
            before_own
        } else {
            &lines
        };
        &output[output.len().saturating_sub(MAX_LINES / 2)..]
    };
    shown
        .iter()
        .take(MAX_LINES)
        .map(|line| {
            torchup_base::redact(line)
                .chars()
                .take(MAX_LINE_CHARS)
                .collect()
        })
        .collect()
}

#[cfg(test)]
mod tests {
    fn excerpt(output: &str) -> Vec<String> {
        super::excerpt(&output.lines().map(Into::into).collect::<Vec<_>>())
    }

    #[test]
    fn a_compiler_error_beats_the_traceback_after_it() {
        let output = "running build\na.cpp:3:1: error: no x\n  3 | x\nninja: build stopped\nTraceback\nerror: Failed to build";
        assert_eq!(excerpt(output), ["a.cpp:3:1: error: no x", "  3 | x"]);
    }

    #[test]
    fn a_network_error_is_shown_whole() {
        let output =
            "Using Python\nerror: Request failed\n  cause: error sending request\n  cause: refused";
        assert_eq!(excerpt(output).len(), 3);
    }
}
