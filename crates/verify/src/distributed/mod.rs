//! Runs a probe as the ranks of a job.
//!
//! Each rank's torchup supervises its own probe, and reports to rank 0 over a connection of its
//! own. So a rank that dies or hangs inside a collective can still be named. Without a launcher,
//! one torchup supervises all ranks, and there are no connections.

mod blame;
mod client;
mod fabric;
pub(crate) mod launch;
pub(crate) mod monitor;
mod protocol;
mod rank_process;
mod rank_state;
pub(crate) mod roles;
mod server;
