//! The rows in a file: a table, a record of `bench`, or a report of `verify`.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use torchup_base::{Error, ErrorKind, Result, files, text};

use crate::record::FORMAT;
use crate::table::{self, Table};
use crate::{Precision, Record, name};

#[derive(Default, Serialize)]
pub struct Row {
    pub name: String,
    /// Failed runs are left out.
    pub results: BTreeMap<String, f64>,
    pub precision: Option<Precision>,
    /// Its results are batch sizes, not speeds.
    pub is_batch_sizes: bool,
    pub is_torchups: bool,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub facts: BTreeMap<String, f64>,
    pub file: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub ratios: BTreeMap<String, f64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub per_dollar: BTreeMap<String, f64>,
    /// By dotted keys. Empty but for a record of `bench`.
    #[serde(skip)]
    pub(super) environment: BTreeMap<String, String>,
}

/// The one in a table's name.
pub(super) fn precision_of(path: &Path) -> Option<Precision> {
    Precision::ALL
        .into_iter()
        .find(|precision| files::name_of(path).contains(precision.as_str()))
}

/// A record gives its results in `precision`, or failing that and unless it `insists`, in the first that it has.
pub(super) fn read(path: &Path, precision: Precision, insists: bool) -> Result<Vec<Row>> {
    let refuse = |problem: String| {
        Error::bad_input(
            ErrorKind::BadTable,
            format!("{}{problem}", path.display()),
            "give a file of `torchup bench`, `torchup verify --json`, or Lambda's",
        )
    };
    let text = text::read_input_up_to(path, "table", ErrorKind::BadTable, table::MAX_BYTES)?;
    let file = || Row {
        file: path.display().to_string(),
        ..Row::default()
    };
    if !text.trim_start().starts_with('{') {
        let is_batch_sizes = files::name_of(path)
            .split(['-', '_', '.'])
            .any(|word| word == "bs");
        let row = |(line, name, numbers): (u64, String, Vec<(String, f64)>)| {
            if name.is_empty() {
                return Err(refuse(format!(":{line}: this row has no name")));
            }
            let (facts, results) = numbers
                .into_iter()
                .filter(|&(_, number)| number > 0.0)
                .partition(|(column, _)| table::FACTS.contains(&column.as_str()));
            Ok(Row {
                is_torchups: name.contains(name::MARK),
                name,
                results,
                facts,
                precision: precision_of(path),
                is_batch_sizes,
                ..file()
            })
        };
        return Table::parse(path, &text)?.rows().map(row).collect();
    }
    let json: Value = serde_json::from_str(&text).map_err(|cause| refuse(format!(": {cause}")))?;
    if json["format"]
        .as_u64()
        .is_some_and(|format| format > FORMAT.into())
    {
        return Err(Error::bad_input(
            ErrorKind::BadTable,
            format!("{} is from a later torchup", path.display()),
            "update torchup",
        ));
    }
    if let Some(checks) = json["checks"].as_array() {
        return Ok(vec![of_checks(
            checks,
            Row {
                name: path.file_stem().unwrap_or_default().display().to_string(),
                ..file()
            },
        )]);
    }
    let record = Record::deserialize(&json)
        .map_err(|cause| refuse(format!(" is no record of a benchmark: {cause}")))?;
    let has = |precision: &Precision| {
        record
            .results
            .iter()
            .any(|result| result.precision == *precision)
    };
    let precision = [precision]
        .into_iter()
        .chain(Precision::ALL.into_iter().rev().filter(|_| !insists))
        .find(has)
        .unwrap_or(precision);
    let (mut row, chosen) = (
        file(),
        record
            .results
            .iter()
            .filter(|result| result.precision == precision),
    );
    for (result, figures) in chosen.filter_map(|result| {
        Some((
            result,
            result
                .figures
                .as_ref()
                .filter(|figures| figures.throughput > 0.0)?,
        ))
    }) {
        row.results.insert(result.model.clone(), figures.throughput);
        row.environment.insert(
            format!("batch_size.{}", result.model),
            result.batch_size.to_string(),
        );
    }
    for key in ["gpus", "compile", "tiny"] {
        flatten(key, &json[key], &mut row.environment);
    }
    record
        .environment
        .iter()
        .for_each(|(key, value)| flatten(key, value, &mut row.environment));
    Ok(vec![Row {
        name: record.name,
        precision: Some(precision),
        is_torchups: true,
        ..row
    }])
}

fn of_checks(checks: &[Value], mut row: Row) -> Row {
    let metrics = |id: &str| {
        checks
            .iter()
            .find(|check| check["id"] == id && check["status"] != "fail")
            .map(|check| &check["metrics"])
    };
    for (id, key) in [
        ("matmul", "tflops"),
        ("bandwidth", "gbps"),
        ("distributed", "bus_gbps"),
    ] {
        row.results.extend(
            metrics(id)
                .and_then(|metrics| metrics[key].as_f64())
                .filter(|&number| number > 0.0)
                .map(|number| (id.to_owned(), number)),
        );
    }
    let device = ["device", "matmul", "bandwidth"]
        .into_iter()
        .find_map(|id| metrics(id)?["devices"][0]["name"].as_str());
    Row {
        name: device.map_or(row.name.clone(), |device| {
            format!("{} ({device})", row.name)
        }),
        is_torchups: true,
        ..row
    }
}

fn flatten(key: &str, value: &Value, into: &mut BTreeMap<String, String>) {
    match value {
        Value::Null => {}
        Value::Object(fields) => fields
            .iter()
            .for_each(|(inner, value)| flatten(&format!("{key}.{inner}"), value, into)),
        _ => drop(into.insert(
            key.into(),
            value.as_str().map_or_else(|| value.to_string(), Into::into),
        )),
    }
}
