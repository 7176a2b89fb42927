//! Works out which module of a crate uses which, and finds the cycles.
//!
//! A module uses another if it names an item that the other defines, through any number of re-exports.
//! Naming only a module, as `mod x;` and `use crate::x;` do, does not count. Method calls are not followed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::path::Path;

use super::source::{self, Module, Segments, joined};

pub(super) struct Import {
    from: Segments,
    to: Segments,
    /// The first path in `from` that leads to `to`.
    written: Segments,
}

impl fmt::Display for Import {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{} uses {}, in `{}`",
            self.from.join("::"),
            self.to.join("::"),
            self.written.join("::")
        )
    }
}

pub(super) struct ImportGraph {
    imports: BTreeMap<Segments, Vec<Import>>,
}

impl ImportGraph {
    pub(super) fn read(root_file: &Path) -> Self {
        let modules = source::read_crate(root_file);
        let mut resolver = Resolver {
            modules: &modules,
            in_progress: BTreeSet::new(),
        };
        let mut imports = BTreeMap::new();
        for (from, module) in &modules {
            let mut found: Vec<Import> = Vec::new();
            // Where a `use` brings in both a module and a function, the code shows which is meant.
            let in_uses = module
                .private_uses
                .iter()
                .map(|path| (path, Prefer::Module));
            let in_code = module.mentions.iter().map(|path| (path, Prefer::Item));
            for (written, prefer) in in_uses.chain(in_code) {
                let Some(Target::ItemIn(to)) = resolver.resolve(from, written, prefer) else {
                    continue;
                };
                if to != *from && found.iter().all(|import| import.to != to) {
                    found.push(Import {
                        from: from.clone(),
                        to,
                        written: written.clone(),
                    });
                }
            }
            imports.insert(from.clone(), found);
        }
        Self { imports }
    }

    /// Returns enough cycles that every module which is in one appears at least once.
    pub(super) fn cycles(&self) -> Vec<Vec<&Import>> {
        let mut cycles: Vec<Vec<&Import>> = Vec::new();
        for module in self.imports.keys() {
            let is_shown = cycles.iter().flatten().any(|import| import.from == *module);
            if !is_shown && let Some(cycle) = self.shortest_cycle_through(module) {
                cycles.push(cycle);
            }
        }
        cycles
    }

    fn shortest_cycle_through(&self, start: &Segments) -> Option<Vec<&Import>> {
        let mut seen = BTreeSet::new();
        let mut queue = VecDeque::from([(start, Vec::new())]);
        while let Some((module, route)) = queue.pop_front() {
            for import in &self.imports[module] {
                let mut longer_route = route.clone();
                longer_route.push(import);
                if import.to == *start {
                    return Some(longer_route);
                }
                if seen.insert(&import.to) {
                    queue.push_back((&import.to, longer_route));
                }
            }
        }
        None
    }
}

/// What a path names.
enum Target {
    Module(Segments),
    /// An item that this module defines, or a part of one such as a variant.
    ItemIn(Segments),
}

/// Decides between a module and a function of the same name, as after `mod run; pub use run::run;`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Prefer {
    Module,
    Item,
}

struct Resolver<'a> {
    modules: &'a BTreeMap<Segments, Module>,
    /// Holds the names that are being looked up, because `use which::which` and globs lead back to themselves.
    in_progress: BTreeSet<(Segments, Prefer)>,
}

impl Resolver<'_> {
    /// Resolves a path that is written in the module `from`. Returns `None` for other crates and local variables.
    fn resolve(&mut self, from: &Segments, path: &[String], prefer: Prefer) -> Option<Target> {
        let mut module = from.clone();
        for (index, segment) in path.iter().enumerate() {
            match segment.as_str() {
                "self" => {}
                "crate" => module.truncate(1),
                "super" => module.truncate(module.len().max(2) - 1),
                name => {
                    let is_last = index + 1 == path.len();
                    let prefer = if is_last { prefer } else { Prefer::Module };
                    match self.look_up(&module, name, prefer)? {
                        Target::Module(next) => module = next,
                        item => return Some(item),
                    }
                }
            }
        }
        Some(Target::Module(module))
    }

    fn look_up(&mut self, module: &Segments, name: &str, prefer: Prefer) -> Option<Target> {
        let child = joined(module, name);
        let is_child = self.modules.contains_key(&child);
        if is_child && prefer == Prefer::Module {
            return Some(Target::Module(child));
        }
        if self.modules[module].items.contains(name) {
            return Some(Target::ItemIn(module.clone()));
        }

        let key = (child.clone(), prefer);
        if !self.in_progress.insert(key.clone()) {
            return None;
        }
        let imported = self.look_up_in_imports(module, name, prefer);
        self.in_progress.remove(&key);
        if imported.is_none() && is_child {
            return Some(Target::Module(child));
        }
        imported
    }

    fn look_up_in_imports(
        &mut self,
        module: &Segments,
        name: &str,
        prefer: Prefer,
    ) -> Option<Target> {
        let contents = &self.modules[module];
        if let Some(path) = contents.imports.get(name) {
            return self.resolve(module, path, prefer);
        }
        for glob in &contents.globs {
            if let Some(Target::Module(other)) = self.resolve(module, glob, Prefer::Module)
                && let Some(target) = self.look_up(&other, name, prefer)
            {
                return Some(target);
            }
        }
        None
    }
}
