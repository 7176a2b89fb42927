//! Works out which environment a command means: its venv, its profile, the machine, and whether
//! the work happens here or in a container.
//!
//! Start at [`resolver::Resolver`]. [`purpose::Purpose`] holds every way in which commands differ.

pub(crate) mod container_request;
pub(crate) mod loading;
pub(crate) mod login_node;
pub(crate) mod options;
pub(crate) mod profile;
pub(crate) mod purpose;
pub(crate) mod resolver;
pub(crate) mod secrets;
#[cfg(test)]
mod tests;
