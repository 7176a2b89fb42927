//! Each action is planned when it should be, and only then. No test here touches a disk.

mod fixture;
mod packages;
mod repairs;
mod venv;
