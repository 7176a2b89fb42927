//! Picks the lines of a failed tool's output that show the cause.

use torchup_base::redact;

const MAX_LINES: usize = 12;
const MAX_LINE_CHARS: usize = 400;
const COMPILER_ERROR_MARKS: [&str; 4] = [
    ": error",
    ": fatal error",
    "nvcc fatal",
    "undefined reference",
];
/// uv begins each link in its chain of causes with one of these.
const UV_CAUSE_MARKS: [&str; 3] = ["cause: ", "Caused by: ", "╰─▶ "];

pub(super) fn excerpt(output: &[String]) -> Vec<String> {
    let lines: Vec<&str> = output
        .iter()
        .map(|line| line.trim_end())
        .filter(|line| !line.is_empty())
        .collect();
    telling_lines(&lines)
        .iter()
        .take(MAX_LINES)
        .map(|line| redact(line).chars().take(MAX_LINE_CHARS).collect())
        .collect()
}

/// Returns a compiler's first errors if there are any, else uv's own error, else the last lines.
fn telling_lines<'a>(lines: &'a [&'a str]) -> &'a [&'a str] {
    let uv_error_start = lines.iter().rposition(|line| is_uv_error(line));
    let (before, uv_error) = lines.split_at(uv_error_start.unwrap_or(lines.len()));

    if let Some(first) = before.iter().position(|line| is_compiler_error(line)) {
        let rest = &before[first..];
        let end = rest
            .iter()
            .position(|line| line.starts_with("ninja:") || line.starts_with("Traceback"));
        return &rest[..end.unwrap_or(rest.len())];
    }
    // Where a build has failed, uv says only that, and the traceback before it says why.
    let is_failed_build = lines.iter().any(|line| line.contains("build backend"));
    if !uv_error.is_empty() && !is_failed_build {
        return uv_error;
    }
    // Other releases of uv quote the build's output inside their error, and end with hints.
    if let Some(start) = uv_error.iter().position(|line| line.trim() == "[stderr]") {
        let quoted = &uv_error[start + 1..];
        let end = quoted.iter().position(|line| {
            line.trim_start().starts_with("hint: Build failures")
                || line.trim_start().starts_with("hint: This usually")
        });
        let quoted = &quoted[..end.unwrap_or(quoted.len())];
        return &quoted[quoted.len().saturating_sub(MAX_LINES / 2)..];
    }
    let output = if before.len() > 1 { before } else { lines };
    &output[output.len().saturating_sub(MAX_LINES / 2)..]
}

fn is_uv_error(line: &str) -> bool {
    line.starts_with("error:") || line.trim_start().starts_with('×')
}

fn is_compiler_error(line: &str) -> bool {
    COMPILER_ERROR_MARKS.iter().any(|mark| line.contains(mark))
        && !UV_CAUSE_MARKS
            .iter()
            .any(|mark| line.trim().starts_with(mark))
}

#[cfg(test)]
mod tests {
    fn excerpt(output: &str) -> Vec<String> {
        super::excerpt(&output.lines().map(Into::into).collect::<Vec<_>>())
    }

    #[test]
    fn a_compiler_error_beats_the_traceback_after_it() {
        let output = "running build\na.cpp:3:1: error: no x\n  3 | x\nninja: build stopped\n\
                      Traceback\nerror: Failed to build";
        assert_eq!(excerpt(output), ["a.cpp:3:1: error: no x", "  3 | x"]);
    }

    #[test]
    fn a_network_error_is_shown_whole() {
        let output =
            "Using Python\nerror: Request failed\n  cause: error sending request\n  cause: refused";
        assert_eq!(excerpt(output).len(), 3);
    }

    #[test]
    fn a_build_that_uv_quotes_shows_its_last_words() {
        let output = "Downloaded a\nBuilding b\nerror: Failed to build `b==1`\n\
                      cause: The build backend returned an error\n[stderr]\nRuntimeError: too new\n\
                      hint: `b` was included because c\nhint: Build failures usually are not ours";
        let expected = ["RuntimeError: too new", "hint: `b` was included because c"];
        assert_eq!(excerpt(output), expected);
    }
}
