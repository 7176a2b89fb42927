//! Reads a crate's source: what each module defines, imports and mentions. Test code is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Ident, ImplItem, Item, Meta, UseTree, Visibility};

/// The segments of a path such as `crate::uv::Client`.
pub(super) type Segments = Vec<String>;

#[derive(Default)]
pub(super) struct Module {
    /// The names of its types, functions, constants and macros.
    pub(super) items: BTreeSet<String>,
    /// The path behind each name that a `use` brings in.
    pub(super) imports: BTreeMap<String, Segments>,
    /// The path before the star of each `use path::*`.
    pub(super) globs: Vec<Segments>,
    /// The paths in its `use` lines that are not re-exports.
    pub(super) private_uses: Vec<Segments>,
    /// The paths in its code, as they are written.
    pub(super) mentions: Vec<Segments>,
}

/// Returns the modules of a crate by their full paths, which begin with `crate`.
pub(super) fn read_crate(root_file: &Path) -> BTreeMap<Segments, Module> {
    let mut modules = BTreeMap::new();
    let folder = root_file.parent().unwrap();
    add_module(
        &mut modules,
        vec!["crate".into()],
        &parse(root_file),
        folder,
    );
    modules
}

fn parse(file: &Path) -> Vec<Item> {
    let text =
        std::fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    let parsed =
        syn::parse_file(&text).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    parsed.items
}

/// Adds a module and its children, whose files are in `folder`.
fn add_module(
    modules: &mut BTreeMap<Segments, Module>,
    path: Segments,
    items: &[Item],
    folder: &Path,
) {
    let mut module = Module::default();
    for item in items {
        if is_test_only(attributes_of(item)) {
            continue;
        }
        let Item::Mod(child) = item else {
            if let Some(name) = name_of(item) {
                module.items.insert(name.to_string());
            }
            module.visit_item(item);
            continue;
        };

        let name = child.ident.to_string();
        let child_folder = folder.join(&name);
        let child_path = joined(&path, &name);
        if let Some((_, inline_items)) = &child.content {
            add_module(modules, child_path, inline_items, &child_folder);
            continue;
        }
        let mut file = child_folder.with_extension("rs");
        if !file.exists() {
            file = child_folder.join("mod.rs");
        }
        add_module(modules, child_path, &parse(&file), &child_folder);
    }
    modules.insert(path, module);
}

pub(super) fn joined(path: &[String], name: &str) -> Segments {
    let mut path = path.to_vec();
    path.push(name.to_owned());
    path
}

fn name_of(item: &Item) -> Option<&Ident> {
    match item {
        Item::Const(item) => Some(&item.ident),
        Item::Enum(item) => Some(&item.ident),
        Item::Fn(item) => Some(&item.sig.ident),
        Item::Macro(item) => item.ident.as_ref(),
        Item::Static(item) => Some(&item.ident),
        Item::Struct(item) => Some(&item.ident),
        Item::Trait(item) => Some(&item.ident),
        Item::Type(item) => Some(&item.ident),
        _ => None,
    }
}

fn attributes_of(item: &Item) -> &[Attribute] {
    match item {
        Item::Const(item) => &item.attrs,
        Item::Enum(item) => &item.attrs,
        Item::Fn(item) => &item.attrs,
        Item::Impl(item) => &item.attrs,
        Item::Macro(item) => &item.attrs,
        Item::Mod(item) => &item.attrs,
        Item::Static(item) => &item.attrs,
        Item::Struct(item) => &item.attrs,
        Item::Trait(item) => &item.attrs,
        Item::Type(item) => &item.attrs,
        Item::Use(item) => &item.attrs,
        _ => &[],
    }
}

/// Recognises `#[cfg(test)]` and `#[cfg(all(test, ...))]`.
fn is_test_only(attributes: &[Attribute]) -> bool {
    for attribute in attributes {
        if let Meta::List(list) = &attribute.meta
            && list.path.is_ident("cfg")
        {
            let condition = list.tokens.to_string().replace(' ', "");
            if condition == "test" || condition.starts_with("all(test,") {
                return true;
            }
        }
    }
    false
}

impl Module {
    fn add_use(&mut self, prefix: &[String], tree: &UseTree, visibility: &Visibility) {
        let (original, alias) = match tree {
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(leaf.rename.to_string())),
            UseTree::Glob(_) => {
                self.globs.push(prefix.to_vec());
                return;
            }
            UseTree::Path(branch) => {
                let prefix = joined(prefix, &branch.ident.to_string());
                self.add_use(&prefix, &branch.tree, visibility);
                return;
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_use(prefix, tree, visibility);
                }
                return;
            }
        };

        let path = if original == "self" {
            prefix.to_vec()
        } else {
            joined(prefix, &original.to_string())
        };
        // A re-export counts only where the module's own code mentions the name.
        if matches!(visibility, Visibility::Inherited) {
            self.private_uses.push(path.clone());
        }
        let name = alias.unwrap_or_else(|| path.last().unwrap().clone());
        self.imports.insert(name, path);
    }

    /// Finds the paths in the arguments of a macro or an attribute, which syn does not parse.
    fn add_tokens(&mut self, stream: &TokenStream) {
        let tokens: Vec<TokenTree> = stream.clone().into_iter().collect();
        for (index, token) in tokens.iter().enumerate() {
            match (token, &tokens[..index]) {
                (TokenTree::Group(group), _) => self.add_tokens(&group.stream()),
                (TokenTree::Ident(name), [.., TokenTree::Ident(_), first, second])
                    if is_punctuation(first, ':') && is_punctuation(second, ':') =>
                {
                    self.mentions.last_mut().unwrap().push(name.to_string());
                }
                (TokenTree::Ident(name), _) => self.mentions.push(vec![name.to_string()]),
                _ => {}
            }
        }
    }
}

fn is_punctuation(token: &TokenTree, character: char) -> bool {
    matches!(token, TokenTree::Punct(found) if found.as_char() == character)
}

impl Visit<'_> for Module {
    fn visit_impl_item(&mut self, item: &ImplItem) {
        if let ImplItem::Fn(method) = item
            && is_test_only(&method.attrs)
        {
            return;
        }
        visit::visit_impl_item(self, item);
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(&[], &item.tree, &item.vis);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments = path.segments.iter();
        self.mentions
            .push(segments.map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_token_stream(&mut self, stream: &TokenStream) {
        self.add_tokens(stream);
    }
}
