//! Runs a torchup command on another machine, through the system's OpenSSH.
//!
//! The `client` runs on the user's machine, and the `agent` is the torchup that it starts on the
//! other one. One connection carries everything, so a password is asked for only once:
//!
//! 1. The client runs `sh` over SSH, and feeds it `shell/ssh.sh`. That script installs torchup if
//!    it must, and then becomes the agent.
//! 2. The two exchange the messages of `protocol`. The agent copies the files that have changed,
//!    runs the command, and sends back its output and its result.
//!
//! The user's own text only ever travels inside those messages, so no shell reads it.

pub mod agent;
mod client;
mod frames;
mod protocol;

pub use client::{
    Argument, Destination, Event, Interrupts, Program, ReleaseFetcher, Role, Session, Shipment,
    SshCommand, Task,
};
pub use protocol::{Ending, Lifetime, Source, Terminal, WindowSize};
