//! The one path by which files enter and leave a venv.
//!
//! uv never writes into the venv. It installs into a folder to one side, and an [`Exchange`] works
//! out the renames that bring those files in and take the old ones out. The renames are written to
//! a journal before the first is made, so after a kill the next command makes the rest.
//!
//! A [`Transaction`] is one whole change, which can take several exchanges. A record of it is on
//! the disk from its first exchange until it has become a generation.

mod change;
mod exchange;
mod journal;
mod moves;
mod owners;
mod pending;
mod removal;
mod saved;
mod work_folder;

pub(crate) use change::{Intent, Transaction};
pub(crate) use exchange::Exchange;
pub(crate) use journal::Journal;
pub(crate) use pending::Pending;
pub(crate) use removal::{Departure, take_out_package, take_out_remains};
pub(crate) use work_folder::WorkFolder;
