//! How a command tells its caller what it is doing.

use torchup_base::Error;
use torchup_launch::ssh::{self, Destination};

/// Hears of a command's progress. The command's result is its return value instead.
pub trait Reporter: Sync {
    /// Gives the first line of the result, which says what will be worked on.
    fn headline(&self, text: &str);

    /// Gives a line of progress, which is no part of the result.
    fn status(&self, text: &str);

    fn warning(&self, text: &str);

    /// Says that slow work has begun. It lasts until it is ended, or until the next one begins.
    fn begin_activity(&self, label: &str, text: &str);

    fn end_activity(&self);

    /// Turns all output off or on again. Only one rank of a job reports.
    fn set_quiet(&self, is_quiet: bool);

    fn provision_event(&self, event: &torchup_provision::Event);

    fn verify_event(&self, event: &torchup_verify::Event);

    /// Says that the events of a benchmark will follow.
    fn begin_bench(&self);

    fn bench_event(&self, event: &torchup_bench::BenchEvent);

    /// Says that the events of these machines will follow.
    fn begin_hosts(&self, hosts: &[Destination]);

    /// Returns false if nobody reads the machine's output any more.
    fn host_event(&self, host: &Destination, event: &ssh::Event) -> bool;

    /// Says that a machine is done. `error` is set if its command has no exit status of its own.
    fn end_host(&self, host: &Destination, error: Option<&Error>);
}
