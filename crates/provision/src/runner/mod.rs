//! Runs uv, pip and git with live progress and a log, and explains their failures.

mod excerpt;
mod progress;
mod tool_runner;

pub(crate) use tool_runner::ToolRunner;
