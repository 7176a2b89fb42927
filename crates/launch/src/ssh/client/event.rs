//! What a session tells its caller while it runs.

pub enum Event<'a> {
    /// Slow work is under way before the command starts. `done` runs from 0 to 1, where the end is known.
    Progress {
        text: &'a str,
        done: Option<f64>,
    },
    /// A line about the connection, the program or the files.
    Status(&'a str),
    Warning(&'a str),
    /// The command has printed these bytes.
    Stdout(&'a [u8]),
    Stderr(&'a [u8]),
}

/// Hears of a session's events. It returns false if nobody reads the output any more.
pub(super) type Listener<'a> = &'a dyn Fn(Event) -> bool;
