//! Runs child processes, and leaves nothing of them running.
//!
//! | to | use |
//! |---|---|
//! | ask a program a short question | [`capture_stdout`] or [`capture`] |
//! | run a tool and watch its output | [`run`] or [`run_logged`] |
//! | supervise children beside other work | [`Child`], inside [`block_on`] |
//!
//! They all give the same guarantees:
//!
//! - A child has a session of its own, so one signal reaches all that it starts, and there is no
//!   terminal on which it could prompt.
//! - Its process group gets SIGTERM, a short grace, and then SIGKILL. That happens at its deadline,
//!   when torchup is interrupted, and to whatever it leaves behind when it exits.
//! - At a deadline or an interrupt, the same goes for the descendants that have left the group,
//!   as the workers of `torchrun` do. Only Linux shows them.
//! - All that the group has printed is read, however slow the caller is.
//! - A daemon that has left the group and holds the pipes delays the end by a second at most.

mod blocking;
mod bounded_log;
mod child;
mod finished;
mod group;
mod output;
mod query;
mod supervisor;
#[cfg(test)]
mod tests;

pub use blocking::{Activity, block_on, run, run_logged, terminate};
pub use child::Child;
pub use finished::{Ending, Finished};
pub use group::adopt_orphans;
pub use query::{capture, capture_stdout};
