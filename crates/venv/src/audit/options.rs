//! How closely an audit looks.

use super::arrivals::Arrivals;
use super::stamps::Stamps;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// A file is hashed only if it was written after its package was installed, and bytecode is
    /// not read. This suits a caller that cannot store stamps for the next time.
    Glance,
    /// Every file is hashed unless it has a stamp, or uv has only just unpacked it.
    Full,
}

/// Whether code from the environment may be run, to see what a stray `.pth` file does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    RunPthFiles,
    RunNothing,
}

#[derive(Clone, Copy)]
pub struct AuditOptions<'a> {
    pub depth: Depth,
    pub trust: Trust,
    /// The files that earlier audits have found sound.
    pub known: &'a Stamps,
    pub arrivals: &'a Arrivals,
}
