//! Training benchmarks, tables of their results, and the comparison of those.
//!
//! The models and their training loop are in `python/`, and run through the probe runner of
//! `torchup-verify`. This crate prints nothing: it reports progress through [`BenchEvent`].

pub mod compare;
mod environment;
mod measurement;
mod models;
mod name;
mod options;
mod probe;
mod record;
mod run;
mod selection;
mod table;

pub use measurement::{Figures, Measurement, MeasurementStatus};
pub use models::{Precision, Workload};
pub use options::BenchOptions;
pub use record::{BenchRecord, BenchReport, validate_folder};
pub use run::{BenchEvent, Benchmark};
pub use selection::{ModelRuns, select_runs};
