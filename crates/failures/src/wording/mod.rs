//! Fills in the templates of a cause and a fix.
//!
//! A template can use the values that its patterns took from the log. It can also use facts about
//! the environment that the log names, and about this machine, which `facts` lists. Each fact is
//! looked up only when a template asks for it. Any fact may be absent, because a log can come from
//! another machine.

mod facts;
mod machine;
mod renderer;

#[cfg(test)]
pub(crate) use renderer::render_for_any_machine;
pub(crate) use renderer::{HostSource, Renderer};
