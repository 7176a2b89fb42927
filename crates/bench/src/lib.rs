//! Training benchmarks, tables of results, and their comparison.
//!
//! The caller runs its probe, and nothing here prints.

pub mod compare;
mod models;
mod name;
mod record;
mod run;
mod table;

pub use models::{Model, Precision, models};
pub use record::{Measurement, Record, Recorder};
pub use run::{Event, Measured, PROBE, Plan, RunProbe, SOURCES, Subject, run};

/// Said wherever our figures stand beside Lambda's.
pub const NOT_LAMBDAS: &str = "Rows with `torchup` in their name train transformers' models on synthetic data. The others train \
    Lambda's implementations on data sets. They are not the same benchmark, so compare them loosely.";
