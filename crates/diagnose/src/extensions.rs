//! Whether compiled packages can link against the installed torch, from their symbol tables alone.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::fs::File;
use std::path::Path;

use elf::ElfStream;
use elf::abi::{DT_NEEDED, STB_GLOBAL};
use elf::endian::AnyEndian;
use torchup_base::files;
use torchup_host::environment::{Environment, Package};

type Library = ElfStream<AnyEndian, File>;

/// A package of which no library that links against torch would load, with what one of them lacks.
/// Some packages ship a library for each release of torch, so one that loads is enough.
pub(crate) fn built_for_another_torch(environment: &Environment) -> Vec<(&Package, String)> {
    let Some(folder) = environment
        .get("torch")
        .map(|torch| torch.site.join("torch/lib"))
    else {
        return Vec::new();
    };
    let offered = LazyCell::new(|| {
        let own = files::list(&folder)
            .into_iter()
            .filter(|file| is_torchs(files::name_of(file)));
        let tables: Option<Vec<_>> = own.map(|file| symbols(&mut open(&file)?, true)).collect();
        tables
            .filter(|tables| !tables.is_empty())
            .map(|tables| tables.into_iter().flatten().collect::<HashSet<_>>())
    });
    let lack_of = |package: &Package| {
        let mut lacks = Vec::new();
        for file in &package.libraries {
            let Some(mut library) = open(file) else {
                continue;
            };
            let needed = needed(&mut library).unwrap_or_default();
            if !needed.iter().any(|name| is_torchs(name)) {
                continue;
            }
            let offered = offered.as_ref()?;
            let of_siblings = LazyCell::new(|| {
                let siblings = package
                    .libraries
                    .iter()
                    .filter_map(|sibling| symbols(&mut open(sibling)?, true));
                siblings.flatten().collect::<HashSet<_>>()
            });
            let is_absent = |name: &String| !offered.contains(name) && !of_siblings.contains(name);
            let absent_library = needed
                .into_iter()
                .find(|name| is_torchs(name) && !folder.join(name).exists());
            let lack = absent_library
                .or_else(|| symbols(&mut library, false)?.into_iter().find(is_absent))?;
            lacks.push(format!("{} needs {lack}", files::name_of(file)));
        }
        lacks.into_iter().next()
    };
    let others = environment
        .packages
        .iter()
        .filter(|package| package.name != "torch" && !package.name.starts_with("nvidia-"));
    others
        .filter_map(|package| Some((package, lack_of(package)?)))
        .collect()
}

fn is_torchs(library: &str) -> bool {
    let stem = library.strip_suffix(".so").unwrap_or_default();
    let endings = [
        "",
        "_cpu",
        "_cuda",
        "_hip",
        "_python",
        "_cuda_cu",
        "_cuda_cpp",
    ];
    ["libtorch", "libc10"].iter().any(|start| {
        stem.strip_prefix(start)
            .is_some_and(|rest| endings.contains(&rest))
    })
}

fn open(file: &Path) -> Option<Library> {
    ElfStream::open_stream(File::open(file).ok()?).ok()
}

fn needed(library: &mut Library) -> Option<Vec<String>> {
    let offsets: Vec<_> = library
        .dynamic()
        .ok()??
        .iter()
        .filter(|entry| entry.d_tag == DT_NEEDED)
        .map(|entry| entry.d_val())
        .collect();
    let (_, names) = library.dynamic_symbol_table().ok()??;
    offsets
        .into_iter()
        .map(|offset| names.get(offset.try_into().ok()?).ok().map(Into::into))
        .collect()
}

/// Those of torch's namespaces that it defines, or that it cannot do without.
fn symbols(library: &mut Library, defined: bool) -> Option<Vec<String>> {
    let (table, names) = library.dynamic_symbol_table().ok()??;
    let wanted = table.iter().filter(|symbol| {
        if defined {
            !symbol.is_undefined()
        } else {
            symbol.is_undefined() && symbol.st_bind() == STB_GLOBAL
        }
    });
    let is_torchs = |name: &&str| {
        let path = name
            .strip_prefix("_Z")
            .map(|rest| rest.trim_start_matches(|c: char| c.is_ascii_uppercase()));
        name.starts_with("aoti_torch_")
            || path.is_some_and(|path| {
                ["3c10", "2at", "5torch"]
                    .iter()
                    .any(|start| path.starts_with(start))
            })
    };
    Some(
        wanted
            .filter_map(|symbol| names.get(symbol.st_name as usize).ok())
            .filter(is_torchs)
            .map(Into::into)
            .collect(),
    )
}
