//! What each command does, in order.
//!
//! A command is a function that takes a [`Context`] and its options, and returns a [`Report`].
//! Every command that works on a venv learns its venv, profile, host and location from the one
//! resolver in `environment`.
//!
//! This crate may use every other library crate. It never prints: progress goes to a [`Reporter`].

mod change;
mod checks;
mod commands;
mod container;
mod context;
mod environment;
mod explainer;
mod facts;
mod interpreter;
#[cfg(test)]
mod manual;
mod output;
mod reporter;
mod ssh;
mod unfinished;

pub use change::report::{Activation, NextSteps, UpEnding, UpReport};
pub use change::run::ChangeOptions;
pub use checks::Regression;
pub use commands::bench::{BenchCommandOptions, BenchCommandReport, bench};
pub use commands::cache::{CacheClearReport, CacheReport, cache, clear_cache};
pub use commands::compare::{CompareReport, compare};
pub use commands::detect::{DetectReport, detect};
pub use commands::dockerfile::{DockerfileOptions, dockerfile};
pub use commands::doctor::{DoctorOptions, DoctorReport, doctor};
pub use commands::explain::{ExplainReport, explain};
pub use commands::export::{BundleReport, ExportOptions, LockReport, bundle, lock};
pub use commands::history::{GenerationReport, HistoryReport, history};
pub use commands::job::{JobOptions, JobReport, job};
pub use commands::kernel::{KernelReport, kernel};
pub use commands::packages::{PackagesCommand, change_packages};
pub use commands::rollback::rollback;
pub use commands::run::{RunOutcome, run, shell};
pub use commands::tracks::{TrackReport, TrackSummary, TracksReport, track, tracks};
pub use commands::up::{UpOptions, up};
pub use commands::verify::{VerifyOptions, VerifyOutcome, VerifyReport, verify};
pub use context::Context;
pub use environment::options::{ContainerChoice, EnvOptions, InstallOptions, ProjectOptions};
pub use facts::Fact;
pub use output::{Document, ErrorReport, GenerateReport, Report};
pub use reporter::Reporter;
pub use ssh::{
    HostFacts, HostReport, HostsReport, INTERRUPTED_EXIT, PathKind, RemoteArgument, SSH_COMMANDS,
    SshOptions, run_over_ssh,
};
pub use torchup_launch::job::NodeRequest;
