//! Writes the benchmark records and notebook entries that have come back from other machines.

use std::path::PathBuf;

use serde::Deserialize;
use torchup_base::Result;
use torchup_bench::compare::{CompareOptions, Comparison};
use torchup_bench::{BenchRecord, validate_folder};
use torchup_verify::Notebook;

use super::options::SshOptions;
use super::report::HostsReport;
use crate::commands::bench::output_folder;
use crate::context::Context;

/// The places on this machine that results go to.
pub(super) struct Returns {
    bench_folder: Option<PathBuf>,
    notebook: Option<(PathBuf, Notebook)>,
}

impl Returns {
    /// Fails for a place that cannot be written. Finding that out afterwards would waste the run.
    pub(super) fn open(context: &Context, options: &SshOptions) -> Result<Self> {
        let bench_folder = options
            .bench
            .as_ref()
            .map(|bench| output_folder(context, bench));
        if let Some(folder) = &bench_folder {
            validate_folder(folder)?;
        }
        let notebook = match &options.notebook {
            Some(path) => Some((path.clone(), Notebook::open(path)?)),
            None => None,
        };
        Ok(Self {
            bench_folder,
            notebook,
        })
    }

    /// `entries` holds each notebook entry after the name of its machine.
    pub(super) fn write(
        mut self,
        context: &Context,
        report: &mut HostsReport,
        entries: &[(String, String)],
    ) -> Result<()> {
        if let Some((path, notebook)) = &mut self.notebook
            && !entries.is_empty()
        {
            for (host, entry) in entries {
                // An entry's first line is its heading.
                notebook.append_entry(&entry.replacen('\n', &format!(" on `{host}`\n"), 1))?;
            }
            report.files.push(path.clone());
        }

        let Some(folder) = &self.bench_folder else {
            return Ok(());
        };
        let mut tables = Vec::new();
        for record in bench_records(report) {
            let written = record.write_into(folder)?;
            for warning in &written.warnings {
                context.reporter.warning(warning);
            }
            report.files.push(written.json_file);
            tables.extend(written.tables);
        }
        if report.files.len() > 1 {
            let options = CompareOptions {
                shows_each_run: true,
                ..CompareOptions::default()
            };
            // Records that cannot be compared, as when all of one's runs have failed, are still kept.
            match Comparison::from_files(&report.files, &options) {
                Ok(comparison) => report.comparison = Some(comparison),
                Err(error) => context.reporter.warning(&error.message),
            }
        }
        tables.sort();
        tables.dedup();
        report.files.extend(tables);
        Ok(())
    }
}

/// Returns the record of each machine that has one.
fn bench_records(report: &HostsReport) -> Vec<BenchRecord> {
    let mut records = Vec::new();
    let mut destinations = Vec::new();
    for host in &report.hosts {
        if let Some(result) = &host.result
            && let Ok(record) = BenchRecord::deserialize(result)
            && !record.results.is_empty()
        {
            records.push(record);
            destinations.push(&host.host);
        }
    }
    // Rented machines often have the same host name, and rows of one name would replace each other.
    let names: Vec<String> = records.iter().map(|record| record.name.clone()).collect();
    for (record, destination) in records.iter_mut().zip(destinations) {
        if names.iter().filter(|name| **name == record.name).count() > 1 {
            record.add_to_name(destination);
        }
    }
    records
}
