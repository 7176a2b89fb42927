//! From a failed tool's output to its cause and the lines that show it.

use torchup_host::Error;
use torchup_host::process::Finished;

use super::NETWORK_FIX;
use crate::job::Job;

const MAX_LINES: usize = 12;
const MAX_LINE_CHARS: usize = 400;

struct Cause {
    kind: &'static str,
    phrases: &'static [&'static str],
    cause: &'static str,
    fix: &'static str,
}

/// The first match wins, so a root cause stands before its consequences.
const CAUSES: &[Cause] = &[
    Cause {
        kind: "disk-full",
        phrases: &["No space left on device", "Disk quota exceeded"],
        cause: "the disk is full",
        fix: "free some space (`uv cache prune`), or move --venv and XDG_CACHE_HOME to a larger disk",
    },
    Cause {
        kind: "build-out-of-memory",
        phrases: &["Killed signal terminated program", "virtual memory exhausted", "code=137"],
        cause: "the compiler ran out of memory",
        fix: "run it again with fewer jobs, such as MAX_JOBS=1",
    },
    Cause {
        kind: "host-compiler-too-new",
        phrases: &["unsupported GNU version", "unsupported clang version"],
        cause: "nvcc does not support this C++ compiler",
        fix: "install an older g++ and name it in CC and CXX",
    },
    Cause {
        kind: "build-failed",
        phrases: &["The build backend returned an error", "Failed to build"],
        cause: "the build failed",
        fix: "mend the error above; `--skip NAME` leaves an extension out",
    },
    Cause {
        kind: "tls-certificate",
        phrases: &["invalid peer certificate", "CERTIFICATE_VERIFY_FAILED", "certificate problem"],
        cause: "the server's certificate is not trusted",
        fix: "behind a proxy with its own certificate, set UV_SYSTEM_CERTS=1 or SSL_CERT_FILE",
    },
    Cause {
        kind: "index-credentials",
        phrases: &["401 Unauthorized", "403 Forbidden", "Authentication failed", "could not read Username"],
        cause: "the server refused the request",
        fix: "check the credentials in its URL or in ~/.netrc",
    },
    Cause {
        kind: "index-unreachable",
        phrases: &[
            "error sending request",
            "Failed to fetch",
            "Request failed after",
            "network timeout",
            "unable to access",
        ],
        cause: "the server cannot be reached",
        fix: NETWORK_FIX,
    },
    Cause {
        kind: "no-wheel-for-platform",
        phrases: &["no wheels with a matching"],
        cause: "a package has no wheel for this Python or machine",
        fix: "choose a version of that package, or a `python`, for which there is one",
    },
    Cause {
        kind: "package-not-found",
        phrases: &[
            "was not found in the",
            "there is no version of",
            "there are no versions of",
            "Network connectivity is disabled",
        ],
        cause: "a package is not available",
        fix: "check its name and version in the profile; offline, add it to the wheelhouse",
    },
    Cause {
        kind: "no-solution",
        phrases: &["No solution found"],
        cause: "the packages' requirements conflict",
        fix: "change one of the versions named above in the profile",
    },
];

/// `doing` completes "could not …".
pub(crate) fn explain(job: &Job, finished: &Finished, doing: &str) -> Error {
    let known = CAUSES.iter().find(|cause| cause.phrases.iter().any(|phrase| finished.mentions(phrase)));
    let error = match known {
        Some(Cause { kind, cause, fix, .. }) => {
            // uv ends its chain of causes with the one that says why.
            let root =
                finished.lines.iter().rev().find_map(|line| root_cause(line)).filter(|_| *kind == "index-unreachable");
            let root = root.map(|root| format!(" ({root})")).unwrap_or_default();
            Error::new(kind, format!("could not {doing}: {cause}{root}"), fix)
        }
        None => Error::new(
            "step-failed",
            format!("could not {doing}: the tool {}", finished.ending),
            "see the lines above, and the log",
        ),
    };
    error.with_excerpt(excerpt(&finished.lines)).with_log(job.log.path())
}

fn root_cause(line: &str) -> Option<&str> {
    ["cause: ", "Caused by: ", "╰─▶ "].iter().find_map(|start| line.trim().strip_prefix(start))
}

/// A compiler's first errors if there are any; else a traceback's end; else uv's own error; else the last lines.
fn excerpt(lines: &[String]) -> Vec<String> {
    let lines: Vec<_> = lines.iter().map(|line| line.trim_end()).filter(|line| !line.trim().is_empty()).collect();
    let is_source_error = |line: &&str| {
        [": error", ": fatal error", "nvcc fatal", "undefined reference"].iter().any(|mark| line.contains(mark))
            && root_cause(line).is_none()
    };
    let own_error = lines.iter().rposition(|line| line.starts_with("error:") || line.trim_start().starts_with('×'));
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
        let output = if before_own.len() > 1 { before_own } else { &lines };
        &output[output.len().saturating_sub(MAX_LINES / 2)..]
    };
    shown.iter().take(MAX_LINES).map(|line| torchup_host::redact(line).chars().take(MAX_LINE_CHARS).collect()).collect()
}

#[cfg(test)]
mod tests {
    fn excerpt(output: &str) -> Vec<String> {
        super::excerpt(&output.lines().map(Into::into).collect::<Vec<_>>())
    }

    #[test]
    fn a_compiler_error_beats_the_traceback_after_it() {
        let output =
            "running build\na.cpp:3:1: error: no x\n  3 | x\nninja: build stopped\nTraceback\nerror: Failed to build";
        assert_eq!(excerpt(output), ["a.cpp:3:1: error: no x", "  3 | x"]);
    }

    #[test]
    fn a_network_error_is_shown_whole() {
        let output = "Using Python\nerror: Request failed\n  cause: error sending request\n  cause: refused";
        assert_eq!(excerpt(output).len(), 3);
    }
}
