//! Reads the rows in a file: a table, a record of `bench`, or a report of `verify`.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use torchup_base::{Error, ErrorKind, Result, files};
use torchup_host::Gpu;

use super::differences::BATCH_SIZE_PREFIX;
use super::hardware::Hardware;
use super::miscount::mark_miscounted;
use super::row::ComparisonRow;
use crate::measurement::{Measurement, MeasurementStatus};
use crate::models::{Precision, Workload};
use crate::name::{SUITE_MARK, TORCHUP_MARK, gpu_label};
use crate::record::{self, BenchRecord};
use crate::table::{self, FACT_HEADINGS, Table};

/// Each check of `verify` that measures a speed, with the key of that speed in its metrics.
const SPEED_CHECKS: [(&str, &str); 3] = [
    ("matmul", "tflops"),
    ("bandwidth", "gbps"),
    ("distributed", "bus_gbps"),
];

/// Which results to take from a record of `bench`, which has them in several precisions.
#[derive(Clone, Copy)]
pub(super) enum PrecisionChoice {
    /// The user has asked for this one, so a record without it has no results.
    Required(Precision),
    /// A record without this one gives its results in another.
    Preferred(Precision),
}

/// Returns the precision that a table's file name mentions.
pub(super) fn precision_in_file_name(path: &Path) -> Option<Precision> {
    let name = files::name_of(path).to_lowercase();
    Precision::ALL
        .into_iter()
        .find(|precision| name.contains(precision.as_str()))
}

pub(super) fn read_rows(path: &Path, choice: PrecisionChoice) -> Result<Vec<ComparisonRow>> {
    let text = table::read_results_file(path)?;
    if !text.trim_start().starts_with('{') {
        return rows_from_table(path, &text);
    }

    let file = path.display();
    let json: Value =
        serde_json::from_str(&text).map_err(|cause| bad_file(format!("{file}: {cause}")))?;
    if let Some(format) = json["format"].as_u64()
        && format > u64::from(record::FORMAT)
    {
        return Err(Error::bad_input(
            ErrorKind::BadTable,
            format!("{file} is from a later torchup"),
            "update torchup",
        ));
    }
    if let Some(checks) = json["checks"].as_array() {
        return Ok(vec![row_from_checks(path, checks)]);
    }
    match BenchRecord::deserialize(&json) {
        Ok(record) if record.results.iter().any(lacks_its_figures) => Err(bad_file(format!(
            "{file} has a result whose figures are missing or are not numbers"
        ))),
        Ok(record) => Ok(vec![row_from_record(path, record, choice)]),
        Err(cause) => Err(bad_file(format!(
            "{file} is no record of a benchmark: {cause}"
        ))),
    }
}

fn lacks_its_figures(measurement: &Measurement) -> bool {
    measurement.status == MeasurementStatus::Ok && measurement.figures.is_none()
}

fn bad_file(message: String) -> Error {
    Error::bad_input(
        ErrorKind::BadTable,
        message,
        "give a file of `torchup bench`, `torchup verify --json`, or Lambda's",
    )
}

fn rows_from_table(path: &Path, text: &str) -> Result<Vec<ComparisonRow>> {
    // Lambda's tables of batch sizes have names such as `pytorch-train-bs-fp16.csv`.
    let is_batch_sizes = files::name_of(path)
        .split(['-', '_', '.'])
        .any(|word| word == "bs");
    let precision = precision_in_file_name(path);
    let file = path.display();

    let mut rows = Vec::new();
    for table_row in Table::parse(path, text)?.rows() {
        if table_row.name.is_empty() {
            let line = table_row.line;
            return Err(bad_file(format!("{file}:{line}: this row has no name")));
        }
        let is_torchups = table_row.name.contains(TORCHUP_MARK);
        let workload = if is_torchups && !table_row.name.contains(SUITE_MARK) {
            Workload::Torchup
        } else {
            Workload::Lambda
        };
        let mut row = ComparisonRow {
            is_torchups,
            workload,
            hardware: Hardware::from_row_name(&table_row.name),
            name_in_file: table_row.name.clone(),
            name: table_row.name,
            precision,
            is_batch_sizes,
            file: file.to_string(),
            ..ComparisonRow::default()
        };
        for (heading, number) in table_row.numbers {
            // A 0 stands for a run that is missing or has failed.
            if number == 0.0 {
                continue;
            }
            if FACT_HEADINGS.contains(&heading.as_str()) {
                row.facts.insert(heading, number);
            } else {
                row.results.insert(heading, number);
            }
        }
        mark_miscounted(&mut row);
        rows.push(row);
    }
    Ok(rows)
}

fn row_from_record(path: &Path, record: BenchRecord, choice: PrecisionChoice) -> ComparisonRow {
    let precision = choose_precision(&record, choice);
    let mut results = BTreeMap::new();
    let mut not_comparable = BTreeMap::new();
    let mut environment = BTreeMap::new();
    let mut failed_models = Vec::new();
    for measurement in &record.results {
        if measurement.precision == precision && measurement.status == MeasurementStatus::Failed {
            failed_models.push(measurement.model.clone());
        }
        if measurement.precision == precision
            && let Some(throughput) = measurement.throughput()
            && throughput > 0.0
        {
            let model = &measurement.model;
            results.insert(model.clone(), throughput);
            if !record.is_comparable(measurement) {
                not_comparable.insert(model.clone(), "its batch was halved for lack of memory");
            }
            environment.insert(
                format!("{BATCH_SIZE_PREFIX}{model}"),
                measurement.batch_size.to_string(),
            );
        }
    }
    environment.insert("gpus".to_owned(), record.gpus.to_string());
    environment.insert("compile".to_owned(), record.compile.to_string());
    environment.insert("tiny".to_owned(), record.tiny.to_string());
    for (key, value) in &record.environment {
        insert_flattened(&mut environment, key, value);
    }
    // `NAME_GPU` may have put anything into the name, but the record also knows the real GPU.
    let real_name = match record.environment.get("gpu").map(Gpu::deserialize) {
        Some(Ok(gpu)) => format!("{}x{}_v2", record.gpus, gpu_label(&gpu)),
        _ => record.name.clone(),
    };
    ComparisonRow {
        hardware: Hardware::from_row_name(&real_name),
        name_in_file: record.name.clone(),
        name: record.name,
        workload: record.workload,
        results,
        not_comparable,
        failed_models,
        precision: Some(precision),
        is_torchups: true,
        file: path.display().to_string(),
        environment,
        ..ComparisonRow::default()
    }
}

fn choose_precision(record: &BenchRecord, choice: PrecisionChoice) -> Precision {
    let preferred = match choice {
        PrecisionChoice::Required(precision) => return precision,
        PrecisionChoice::Preferred(precision) => precision,
    };
    for candidate in [preferred, Precision::Bf16, Precision::Fp16, Precision::Fp32] {
        let mut results = record.results.iter();
        if results.any(|result| result.precision == candidate) {
            return candidate;
        }
    }
    preferred
}

/// Inserts a JSON value as text. Each field of an object goes under its own key, as `key.field`.
fn insert_flattened(environment: &mut BTreeMap<String, String>, key: &str, value: &Value) {
    match value {
        Value::Null => {}
        Value::Object(fields) => {
            for (field, value) in fields {
                insert_flattened(environment, &format!("{key}.{field}"), value);
            }
        }
        Value::String(text) => {
            environment.insert(key.to_owned(), text.clone());
        }
        other => {
            environment.insert(key.to_owned(), other.to_string());
        }
    }
}

/// Makes a row of the speeds in a report of `verify`. The report is read as plain JSON, because it
/// may be from another release, and only these few values of it matter.
fn row_from_checks(path: &Path, checks: &[Value]) -> ComparisonRow {
    let mut results = BTreeMap::new();
    for (id, key) in SPEED_CHECKS {
        if let Some(metrics) = check_metrics(checks, id)
            && let Some(speed) = metrics[key].as_f64()
            && speed > 0.0
        {
            results.insert(id.to_owned(), speed);
        }
    }
    let file_stem = path.file_stem().unwrap_or_default().display();
    let name = match device_name(checks) {
        Some(device) => format!("{file_stem} ({device})"),
        None => file_stem.to_string(),
    };
    ComparisonRow {
        name,
        results,
        is_torchups: true,
        file: path.display().to_string(),
        ..ComparisonRow::default()
    }
}

/// Returns a check's metrics, unless that check failed.
fn check_metrics<'a>(checks: &'a [Value], id: &str) -> Option<&'a Value> {
    let check = checks
        .iter()
        .find(|check| check["id"] == id && check["status"] != "fail")?;
    Some(&check["metrics"])
}

fn device_name(checks: &[Value]) -> Option<&str> {
    for id in ["device", "matmul", "bandwidth"] {
        if let Some(metrics) = check_metrics(checks, id)
            && let Some(name) = metrics["devices"][0]["name"].as_str()
        {
            return Some(name);
        }
    }
    None
}
