//! One module for each command, with its options, its report and its work.

pub(crate) mod bench;
pub(crate) mod cache;
pub(crate) mod compare;
pub(crate) mod detect;
pub(crate) mod dockerfile;
pub(crate) mod doctor;
pub(crate) mod explain;
pub(crate) mod export;
pub(crate) mod history;
pub(crate) mod job;
pub(crate) mod kernel;
pub(crate) mod packages;
pub(crate) mod rollback;
pub(crate) mod run;
pub(crate) mod tracks;
pub(crate) mod up;
pub(crate) mod verify;
