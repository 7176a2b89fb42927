//! Stores a run's results: in a JSON file of its own, and as a row in two shared tables.
//!
//! The files are rewritten after each result, so an interrupted run keeps what it had measured.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use torchup_base::{Error, ErrorKind, IoContext, Result, files, outputs, strip_credentials};
use torchup_host::resources;

use crate::environment::MachineDescription;
use crate::measurement::{Measurement, MeasurementStatus};
use crate::models::{Precision, Workload};
use crate::options::BenchOptions;
use crate::table::Table;

/// The version of the JSON file's format.
pub(crate) const FORMAT: u32 = 1;

/// The contents of a run's JSON file.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(expecting = "struct Record")]
pub struct BenchRecord {
    pub format: u32,
    /// The name of the run's row in the tables.
    pub name: String,
    pub date: String,
    /// A record without this key is of torchup's own workload.
    #[serde(default)]
    pub workload: Workload,
    /// The number of GPUs that trained together.
    pub gpus: usize,
    /// Whether `torch.compile` was used.
    pub compile: bool,
    /// Whether small stand-ins were trained in place of the models.
    pub tiny: bool,
    /// Facts about the machine and the software. The keys are not fixed: `compare` shows whichever
    /// of them differ between two records.
    pub environment: Map<String, Value>,
    pub results: Vec<Measurement>,
}

impl BenchRecord {
    /// Says whether a result may stand beside others. In Lambda's suite, that takes Lambda's batch.
    pub fn is_comparable(&self, result: &Measurement) -> bool {
        self.workload == Workload::Torchup || result.halvings == 0
    }

    /// Writes a finished record, such as another machine's, into `folder` as `bench` would have.
    pub fn write_into(mut self, folder: &Path) -> Result<BenchReport> {
        let results = std::mem::take(&mut self.results);
        let mut recorder = Recorder::new(folder, self, Timestamp::now());
        for measurement in &results {
            recorder.add(measurement)?;
        }
        Ok(recorder.into_report())
    }

    /// Adds a word to the row's name, before the words at its end by which `compare` knows it.
    pub fn add_to_name(&mut self, word: &str) {
        let ending = if self.tiny { "_tiny_v2" } else { "_v2" };
        let stem = self.name.trim_end_matches(ending);
        self.name = format!("{stem}_{word}{ending}");
    }

    /// Returns the number of results that are failures.
    pub fn failure_count(&self) -> usize {
        self.results
            .iter()
            .filter(|result| result.status == MeasurementStatus::Failed)
            .count()
    }
}

/// A run's results, and the files that they were written to.
pub struct BenchReport {
    pub record: BenchRecord,
    pub json_file: PathBuf,
    pub tables: Vec<PathBuf>,
    /// A warning for each table of which a copy had to be saved.
    pub warnings: Vec<String>,
}

/// Writes each result to the files as it arrives.
pub(crate) struct Recorder {
    folder: PathBuf,
    started: Timestamp,
    report: BenchReport,
}

/// Fails if the results could not be written to `folder`, or if a table there cannot be read.
/// Finding that out after the training would waste it.
pub fn validate_folder(folder: &Path) -> Result<()> {
    if !resources::can_write_into(folder) {
        return Err(Error::bad_input(
            ErrorKind::BadArguments,
            format!("{} is not a folder that you can write to", folder.display()),
            "give -o another",
        ));
    }
    for precision in Precision::ALL {
        if let Some(file) = table_file(folder, precision) {
            // Reading a pipe could block for ever.
            if file.exists() && !file.is_file() {
                return Err(Error::bad_input(
                    ErrorKind::BadTable,
                    format!("{} is not a file", file.display()),
                    "move it away, or give -o another folder",
                ));
            }
            Table::read_or_new(&outputs::resolve(&file)?)?;
        }
    }
    Ok(())
}

impl Recorder {
    /// Prepares to record into `folder`. Nothing is written until the first result arrives.
    pub(crate) fn open(
        folder: &Path,
        name: String,
        options: &BenchOptions,
        machine: &MachineDescription,
    ) -> Result<Self> {
        validate_folder(folder)?;
        let now = Timestamp::now();
        let environment = serde_json::to_value(machine)
            .and_then(serde_json::from_value)
            .map_err(io::Error::from)
            .or_could_not("write into", folder)?;
        let record = BenchRecord {
            format: FORMAT,
            name,
            date: now.strftime("%Y-%m-%d %H:%M:%S UTC").to_string(),
            workload: options.workload,
            gpus: options.gpus,
            compile: options.compile,
            tiny: options.tiny,
            environment,
            results: Vec::new(),
        };
        Ok(Self::new(folder, record, now))
    }

    fn new(folder: &Path, record: BenchRecord, started: Timestamp) -> Self {
        Self {
            folder: folder.to_owned(),
            started,
            report: BenchReport {
                record,
                json_file: PathBuf::new(),
                tables: Vec::new(),
                warnings: Vec::new(),
            },
        }
    }

    /// Adds the facts that the probe has found out. They are written with the next result.
    pub(crate) fn extend_environment(&mut self, facts: &Map<String, Value>) {
        self.report.record.environment.extend(facts.clone());
    }

    pub(crate) fn add(&mut self, measurement: &Measurement) -> Result<()> {
        if self.report.record.results.is_empty() {
            self.report.json_file = create_json_file(&self.folder, self.started)?;
        }
        self.report.record.results.push(measurement.clone());
        self.write_json_file()?;
        self.update_table(measurement)
    }

    pub(crate) fn into_report(self) -> BenchReport {
        self.report
    }

    fn write_json_file(&self) -> Result<()> {
        let file = &self.report.json_file;
        let json = serde_json::to_string_pretty(&self.report.record)
            .map_err(io::Error::from)
            .or_could_not("write", file)?;
        let contents = strip_credentials(&json) + "\n";
        files::write_atomically(file, contents.as_bytes())
    }

    fn update_table(&mut self, measurement: &Measurement) -> Result<()> {
        let Some(file) = table_file(&self.folder, measurement.precision) else {
            return Ok(());
        };
        // The table is read again each time, because another machine may write to the same folder.
        let mut table = Table::read_or_new(&file)?;
        let Some(column) = table.find_column(&measurement.model) else {
            return Ok(());
        };
        if let Some(saved) = save_unless_reproducible(&file, &table)? {
            let warning = outputs::saved_warning(&file, &saved);
            self.report.warnings.push(warning);
        }
        // In Lambda's tables, 0 stands for a run that is missing or has failed. A table has no
        // other way to mark a result that must not be compared.
        let throughput = if self.report.record.is_comparable(measurement) {
            measurement.throughput().unwrap_or(0.0)
        } else {
            0.0
        };
        table.set(&self.report.record.name, column, throughput);
        let contents = table.to_csv().or_could_not("write", &file)?;
        outputs::replace(&file, &contents)?;
        if !self.report.tables.contains(&file) {
            self.report.tables.push(file);
        }
        Ok(())
    }
}

/// Returns the path of the table for a precision. Lambda's benchmark has no table for bf16.
fn table_file(folder: &Path, precision: Precision) -> Option<PathBuf> {
    if precision == Precision::Bf16 {
        return None;
    }
    let precision = precision.as_str();
    Some(folder.join(format!("pytorch-train-throughput-v2-{precision}.csv")))
}

/// Creates an empty JSON file that is named after the time, with a number if that name is taken.
/// Creating it claims the name, which another machine may want in the same second.
fn create_json_file(folder: &Path, started: Timestamp) -> Result<PathBuf> {
    files::create_dir(folder)?;
    let stem = format!("torchup-bench-{}", started.strftime("%Y%m%d-%H%M%S"));
    let mut file = folder.join(format!("{stem}.json"));
    let mut number = 1;
    loop {
        match File::create_new(&file) {
            Ok(_) => return Ok(file),
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {}
            Err(cause) => return Err(Error::io("write", &file, &cause)),
        }
        number += 1;
        file = folder.join(format!("{stem}-{number}.json"));
    }
}

/// Saves a copy of a table if writing it again would lose anything, such as a spreadsheet's
/// encoding, quotes or empty lines. Returns the copy's path.
fn save_unless_reproducible(file: &Path, table: &Table) -> Result<Option<PathBuf>> {
    let bytes = match fs::read(file) {
        Ok(bytes) => bytes,
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(cause) => return Err(Error::io("read", file, &cause)),
    };
    if bytes.is_empty() || bytes == table.to_csv().or_could_not("write", file)? {
        return Ok(None);
    }
    outputs::save_copy(file).map(Some)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_record_takes_no_name_that_is_in_use() {
        let folder = tempfile::tempdir().unwrap();
        let first = create_json_file(folder.path(), Timestamp::UNIX_EPOCH).unwrap();
        fs::remove_file(&first).unwrap();
        symlink("elsewhere", &first).unwrap();
        let second = create_json_file(folder.path(), Timestamp::UNIX_EPOCH).unwrap();
        assert!(second.ends_with("torchup-bench-19700101-000000-2.json"));
    }

    #[test]
    fn a_table_is_saved_only_if_rewriting_it_would_lose_something() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("table.csv");
        for (text, is_saved) in [
            (",resnet50\nmine,1\n", false),
            (",resnet50\r\n\r\n\"mine\",1\r\n", true),
        ] {
            fs::write(&file, text).unwrap();
            let table = Table::read_or_new(&file).unwrap();
            let saved = save_unless_reproducible(&file, &table).unwrap();
            assert_eq!(saved.is_some(), is_saved);
        }
        let copy = folder.path().join("table.csv.saved");
        assert!(fs::read_to_string(copy).unwrap().contains("\"mine\""));
    }
}
