//! The files of a run: one JSON of its own, and its row in two shared tables. All are rewritten after each result.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use torchup_base::{Error, ErrorKind, Result, files, redact};
use torchup_host::resources;

use crate::Precision;
use crate::table::Table;

pub(crate) const FORMAT: u32 = 1;

#[derive(Default, Deserialize, Serialize)]
pub struct Record {
    pub format: u32,
    pub name: String,
    pub date: String,
    pub gpus: usize,
    pub compile: bool,
    pub tiny: bool,
    pub environment: Map<String, Value>,
    pub results: Vec<Measurement>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Measurement {
    pub model: String,
    pub precision: Precision,
    /// Matrix products in fp32 were rounded to TF32.
    pub tf32: bool,
    /// `ok`, `failed` or `skipped`.
    pub status: String,
    pub unit: String,
    /// For each GPU.
    pub batch_size: u32,
    pub halvings: u32,
    #[serde(flatten)]
    pub figures: Option<Figures>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Figures {
    /// Of all GPUs together, in the median step.
    pub throughput: f64,
    /// From the tenth percentile of the steps to the ninetieth, over the median.
    pub spread: f64,
    pub steps: usize,
    pub parameters: u64,
    pub peak_memory_bytes: Option<u64>,
    pub mfu: Option<f64>,
}

pub struct Recorder {
    pub record: Record,
    pub json_file: PathBuf,
    pub tables: Vec<PathBuf>,
    folder: PathBuf,
}

fn table_file(folder: &Path, precision: Precision) -> Option<PathBuf> {
    (precision != Precision::Bf16).then(|| {
        folder.join(format!(
            "pytorch-train-throughput-v2-{}.csv",
            precision.as_str()
        ))
    })
}

impl Recorder {
    /// Before the run, so that a folder or a table that will not do costs no time.
    pub(crate) fn open(folder: &Path, record: Record) -> Result<Self> {
        if !resources::can_write_into(folder) {
            return Err(Error::bad_input(
                ErrorKind::BadArguments,
                format!("{} is not a folder that you can write to", folder.display()),
                "give -o another",
            ));
        }
        Precision::ALL
            .into_iter()
            .filter_map(|precision| table_file(folder, precision))
            .try_for_each(|file| Table::read_or_new(&file).map(drop))?;
        let now = jiff::Timestamp::now();
        let name = |number: u32| {
            format!(
                "torchup-bench-{}{}.json",
                now.strftime("%Y%m%d-%H%M%S"),
                if number > 1 {
                    format!("-{number}")
                } else {
                    String::new()
                }
            )
        };
        let json_file = (1..)
            .map(|number| folder.join(name(number)))
            .find(|file| !file.exists())
            .unwrap_or_default();
        let record = Record {
            format: FORMAT,
            date: now.strftime("%Y-%m-%d %H:%M:%S UTC").to_string(),
            ..record
        };
        Ok(Self {
            record,
            json_file,
            tables: Vec::new(),
            folder: folder.into(),
        })
    }

    pub(crate) fn add(&mut self, measurement: Measurement) -> Result<()> {
        let (precision, model, throughput) = (
            measurement.precision,
            measurement.model.clone(),
            measurement
                .figures
                .as_ref()
                .map(|figures| figures.throughput),
        );
        self.record.results.push(measurement);
        let json = redact(&serde_json::to_string_pretty(&self.record).unwrap_or_default()) + "\n";
        files::write_atomically(&self.json_file, json.as_bytes())?;
        let Some(file) = table_file(&self.folder, precision) else {
            return Ok(());
        };
        // Read anew, since another machine may write to the same folder.
        let mut table = Table::read_or_new(&file)?;
        if table.set(&self.record.name, &model, throughput.unwrap_or(0.0)) {
            files::write_atomically(&file, &table.to_bytes())?;
            self.tables
                .extend((!self.tables.contains(&file)).then_some(file));
        }
        Ok(())
    }
}
