//! Reads what an ELF shared library needs of torch and what it offers, without loading it.

use std::fs::File;
use std::path::Path;

use elf::ElfStream;
use elf::abi::{DT_NEEDED, STB_GLOBAL};
use elf::endian::AnyEndian;
use elf::symbol::Symbol;

/// The mangled names of torch's C++ namespaces: `c10`, `at` and `torch`.
const TORCH_NAMESPACES: [&str; 3] = ["3c10", "2at", "5torch"];

/// An open library. Its methods return `None` if the file cannot be parsed, and the caller then
/// draws no conclusion from it. Damaged files are another rule's concern.
pub(super) struct SharedLibrary {
    elf: ElfStream<AnyEndian, File>,
}

impl SharedLibrary {
    pub(super) fn open(path: &Path) -> Option<Self> {
        let file = File::open(path).ok()?;
        let elf = ElfStream::open_stream(file).ok()?;
        Some(Self { elf })
    }

    /// Returns the file names of the libraries that this one links against.
    pub(super) fn needed_libraries(&mut self) -> Option<Vec<String>> {
        let mut name_offsets = Vec::new();
        for entry in self.elf.dynamic().ok()?? {
            if entry.d_tag == DT_NEEDED {
                name_offsets.push(usize::try_from(entry.d_val()).ok()?);
            }
        }
        let (_symbols, strings) = self.elf.dynamic_symbol_table().ok()??;
        let mut names = Vec::new();
        for offset in name_offsets {
            names.push(strings.get(offset).ok()?.to_owned());
        }
        Some(names)
    }

    /// Returns the symbols in torch's namespaces that this library defines.
    pub(super) fn defined_torch_symbols(&mut self) -> Option<Vec<String>> {
        self.torch_symbols(|symbol| !symbol.is_undefined())
    }

    /// Returns the symbols in torch's namespaces that this library cannot load without. It can do
    /// without a weak one.
    pub(super) fn required_torch_symbols(&mut self) -> Option<Vec<String>> {
        self.torch_symbols(|symbol| symbol.is_undefined() && symbol.st_bind() == STB_GLOBAL)
    }

    fn torch_symbols(&mut self, is_wanted: impl Fn(&Symbol) -> bool) -> Option<Vec<String>> {
        let (symbols, strings) = self.elf.dynamic_symbol_table().ok()??;
        let mut names = Vec::new();
        for symbol in symbols.iter() {
            if is_wanted(&symbol)
                && let Ok(name) = strings.get(symbol.st_name as usize)
                && is_torch_symbol(name)
            {
                names.push(name.to_owned());
            }
        }
        Some(names)
    }
}

/// Says whether a symbol is of torch's stable C interface or of one of its C++ namespaces.
fn is_torch_symbol(name: &str) -> bool {
    if name.starts_with("aoti_torch_") {
        return true;
    }
    let Some(mangled) = name.strip_prefix("_Z") else {
        return false;
    };
    // Capital letters say what sort of symbol it is, and its namespace follows them.
    let path = mangled.trim_start_matches(|letter: char| letter.is_ascii_uppercase());
    TORCH_NAMESPACES
        .iter()
        .any(|namespace| path.starts_with(namespace))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_symbol_is_torchs_by_its_outermost_namespace() {
        assert!(is_torch_symbol("_ZN2at4_ops5zeros4callEv"));
        assert!(is_torch_symbol("_ZTVN3c105ErrorE"));
        assert!(is_torch_symbol("aoti_torch_get_dim"));
        assert!(!is_torch_symbol("_ZNSt6vectorIN2at6TensorEE5clearEv"));
        assert!(!is_torch_symbol("malloc"));
    }
}
