//! The side of `--ssh` that runs on the user's own machine.

mod connection;
mod credentials;
mod destination;
mod event;
mod failure;
mod install;
mod interrupts;
mod relocation;
mod session;
mod shipment;
mod shipped_file;
mod task;
mod upload;

pub use connection::SshCommand;
pub use destination::Destination;
pub use event::Event;
pub use install::{Program, ReleaseFetcher};
pub use interrupts::Interrupts;
pub use session::Session;
pub use shipment::Shipment;
pub use shipped_file::Role;
pub use task::{Argument, Task};
