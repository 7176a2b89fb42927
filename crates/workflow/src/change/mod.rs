//! What `up`, `add`, `remove`, `upgrade` and `rollback` share: the way into the container, the
//! change itself, the checks and the report.

mod container;
pub(crate) mod report;
pub(crate) mod run;
