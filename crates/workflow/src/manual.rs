//! Tests that the manual describes the output as it is.

use std::fs;
use std::path::{Path, PathBuf};

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema};
use strum::IntoEnumIterator;
use torchup_base::ErrorKind;

use crate::change::report::UpReport;
use crate::commands::bench::BenchCommandReport;
use crate::commands::cache::{CacheClearReport, CacheReport};
use crate::commands::compare::CompareReport;
use crate::commands::detect::DetectReport;
use crate::commands::doctor::DoctorReport;
use crate::commands::explain::ExplainReport;
use crate::commands::export::{BundleReport, LockReport};
use crate::commands::history::HistoryReport;
use crate::commands::job::JobReport;
use crate::commands::kernel::KernelReport;
use crate::commands::tracks::{TrackReport, TracksReport};
use crate::commands::verify::VerifyReport;
use crate::output::{Document, ErrorReport, GenerateReport};
use crate::ssh::HostsReport;

/// What torchup prints with `--json`: the object of one command, or an error.
#[derive(JsonSchema)]
#[serde(untagged)]
#[schemars(
    title = "torchup's output",
    extend("$comment" = "Made from the code: UPDATE_DOCS=1 cargo test -p torchup-workflow")
)]
#[expect(dead_code, reason = "only its schema is used")]
enum AnyDocument<'a> {
    Up(Document<'a, UpReport>),
    Verify(Document<'a, VerifyReport>),
    History(Document<'a, HistoryReport>),
    Kernel(Document<'a, KernelReport>),
    Lock(Document<'a, LockReport>),
    Bundle(Document<'a, BundleReport>),
    Job(Document<'a, JobReport>),
    Bench(Document<'a, BenchCommandReport>),
    Compare(Document<'a, CompareReport>),
    Doctor(Document<'a, DoctorReport>),
    Explain(Document<'a, ExplainReport>),
    Detect(Document<'a, DetectReport>),
    Tracks(Document<'a, TracksReport>),
    Track(Document<'a, TrackReport>),
    Cache(Document<'a, CacheReport>),
    CacheClear(Document<'a, CacheClearReport>),
    Generate(Document<'a, GenerateReport>),
    Hosts(Document<'a, HostsReport>),
    Error(Document<'a, ErrorReport>),
}

fn output_schema() -> Schema {
    let settings = SchemaSettings::draft2020_12().for_serialize();
    settings
        .into_generator()
        .into_root_schema_for::<AnyDocument>()
}

fn page(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../docs")
        .join(name)
}

#[test]
fn the_output_schema_is_that_of_the_reports() {
    let path = page("output.schema.json");
    let schema = serde_json::to_string_pretty(&output_schema()).unwrap() + "\n";
    if torchup_base::Settings::from_process()
        .raw("UPDATE_DOCS")
        .is_some()
    {
        fs::write(&path, &schema).unwrap();
    }
    assert!(
        fs::read_to_string(&path).unwrap() == schema,
        "docs/output.schema.json is stale: run UPDATE_DOCS=1 cargo test -p torchup-workflow"
    );
}

#[test]
fn the_manual_lists_every_kind_of_error_once() {
    let text = fs::read_to_string(page("errors.md")).unwrap();
    let mut listed = Vec::new();
    for line in text.lines() {
        if let Some(row) = line.strip_prefix("| `") {
            let (kind, meaning) = row.split_once("` | ").unwrap();
            assert!(meaning.len() > " |".len(), "{kind} has no meaning");
            listed.push(kind.to_owned());
        }
    }
    let mut kinds: Vec<String> = ErrorKind::iter()
        .filter(|kind| !matches!(kind, ErrorKind::Other(_)))
        .map(|kind| kind.to_string())
        .collect();
    listed.sort();
    kinds.sort();
    assert_eq!(listed, kinds, "docs/errors.md needs one row for each kind");
}
