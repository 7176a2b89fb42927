//! One file for each command.

mod bench;
mod cache;
mod compare;
mod detect;
mod doctor;
mod explain;
mod export;
mod generate;
mod job;
mod run;
mod tracks;
mod up;
mod verify;

pub(crate) use bench::bench;
pub(crate) use cache::cache;
pub(crate) use compare::compare;
pub(crate) use detect::detect;
pub(crate) use doctor::doctor;
pub(crate) use explain::explain;
pub(crate) use export::{bundle, lock};
pub(crate) use generate::generate;
pub(crate) use job::job;
pub(crate) use run::{run, shell};
pub(crate) use tracks::tracks;
pub(crate) use up::up;
pub(crate) use verify::verify;
