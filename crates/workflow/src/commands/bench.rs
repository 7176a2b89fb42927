//! `torchup bench`: measures what a venv trains per second.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;
use torchup_base::{Result, files};
use torchup_bench::{BenchOptions, BenchRecord, Benchmark, Precision, Workload, select_runs};
use torchup_launch::container::CommandKind;
use torchup_verify::Options;

use crate::checks::venv_target;
use crate::container;
use crate::context::Context;
use crate::environment::options::EnvOptions;
use crate::environment::purpose::Purpose;
use crate::environment::resolver::{Location, Resolver};
use crate::output::Report;

pub struct BenchCommandOptions {
    pub env: EnvOptions,
    pub workload: Workload,
    /// The names of the models to train. If it is empty, all are trained.
    pub models: Vec<String>,
    /// If it is empty, all precisions are used.
    pub precisions: Vec<Precision>,
    pub compile: bool,
    pub gpus: usize,
    /// How long each model is timed in each precision.
    pub seconds: f64,
    /// Whether small stand-ins are trained. On the CPU they always are.
    pub tiny: bool,
    /// The folder for the record and the tables.
    pub output: Option<PathBuf>,
}

/// The result of `torchup bench`.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "BenchReport")]
pub struct BenchCommandReport {
    #[serde(flatten)]
    pub record: BenchRecord,
    /// The file that holds the record.
    pub file: PathBuf,
    /// The tables in which this run has a row.
    pub tables: Vec<PathBuf>,
    /// The file with the output of every run.
    pub log: Option<PathBuf>,
}

impl Report for BenchCommandReport {
    fn is_negative(&self) -> bool {
        self.record.failure_count() > 0
    }
}

pub fn bench(context: &Context, options: &BenchCommandOptions) -> Result<BenchCommandReport> {
    let resolver = Resolver::new(context, &options.env, Purpose::Use)?;
    let runs = select_runs(
        options.workload,
        &options.models,
        &options.precisions,
        context.settings,
    )?;
    let folder = output_folder(context, options);
    let environment = resolver.resolve()?;
    if let Location::Container(request) = &environment.location {
        // Only a folder that exists can be mounted.
        files::create_dir(&folder)?;
        let files = [folder.clone()];
        container::enter(context, &environment, request, &files, CommandKind::Torchup)?;
    }
    resolver.warn_if_image_changed();
    environment.venv.require_usable()?;

    let receipt = resolver.receipt();
    let target = venv_target(context, &environment, receipt, Options::default());
    let bench_options = BenchOptions {
        workload: options.workload,
        runs,
        gpus: options.gpus,
        compile: options.compile,
        tiny: options.tiny,
        seconds: options.seconds,
    };
    let profile = environment.profile();
    let benchmark = Benchmark::new(&target, profile, bench_options)?;

    let reporter = context.reporter;
    reporter.headline(&environment.headline());
    if benchmark.is_tiny() {
        reporter.warning(
            "these are tiny stand-ins for the models, whose speeds say nothing of the real ones",
        );
    }
    reporter.begin_bench();
    let written = benchmark.run(&folder, context.log, &|event| reporter.bench_event(&event))?;
    reporter.end_activity();
    for warning in &written.warnings {
        reporter.warning(warning);
    }
    Ok(BenchCommandReport {
        record: written.record,
        file: written.json_file,
        tables: written.tables,
        log: context.log.path(),
    })
}

/// Lambda's scripts take the folder from `NAME_RESULTS`, and so does the suite.
pub(crate) fn output_folder(context: &Context, options: &BenchCommandOptions) -> PathBuf {
    let folder = match (&options.output, context.settings.text("NAME_RESULTS")) {
        (Some(folder), _) => folder.as_path(),
        (None, Some(folder)) if options.workload == Workload::Lambda => Path::new(folder),
        (None, _) => Path::new("."),
    };
    context.settings.expand_home(folder)
}
