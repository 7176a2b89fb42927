//! Shows what a workflow reports while it runs.

use std::sync::{Mutex, MutexGuard, PoisonError};

use console::style;
use torchup_base::Error;
use torchup_launch::ssh::{self, Destination};
use torchup_workflow::Reporter;

use super::error::print_warning;
use super::host_output::HostOutput;
use super::screen::Ui;
use super::text::{printable, wrap};
use super::{checks, speeds, steps};

pub(crate) struct Progress {
    ui: Ui,
    hosts: Mutex<HostOutput>,
}

impl Progress {
    pub(crate) fn new(ui: Ui) -> Self {
        Self {
            ui,
            hosts: Mutex::default(),
        }
    }

    fn hosts(&self) -> MutexGuard<'_, HostOutput> {
        self.hosts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Reporter for Progress {
    fn headline(&self, text: &str) {
        let stream = self.ui.report_stream();
        let mut headline = printable(text).to_string();
        if let Some(width) = stream.width() {
            headline = wrap(&headline, width, 0);
        }
        self.ui.line(stream, &style(headline).bold().to_string());
    }

    fn status(&self, text: &str) {
        self.ui.status_line(text);
    }

    fn warning(&self, text: &str) {
        print_warning(&self.ui, text);
    }

    fn begin_activity(&self, label: &str, text: &str) {
        self.ui.begin_activity(label, text);
    }

    fn end_activity(&self) {
        self.ui.end_activity();
    }

    fn set_quiet(&self, is_quiet: bool) {
        self.ui.set_quiet(is_quiet);
    }

    fn provision_event(&self, event: &torchup_provision::Event) {
        steps::print_event(&self.ui, event);
    }

    fn verify_event(&self, event: &torchup_verify::Event) {
        checks::print_event(&self.ui, event);
    }

    fn begin_bench(&self) {
        speeds::print_header(&self.ui);
    }

    fn bench_event(&self, event: &torchup_bench::BenchEvent) {
        speeds::print_event(&self.ui, event);
    }

    fn begin_hosts(&self, hosts: &[Destination]) {
        *self.hosts() = HostOutput::new(hosts);
    }

    fn host_event(&self, host: &Destination, event: &ssh::Event) -> bool {
        self.hosts().print_event(&self.ui, host, event)
    }

    fn end_host(&self, host: &Destination, error: Option<&Error>) {
        self.hosts().end_host(&self.ui, host, error);
    }
}
