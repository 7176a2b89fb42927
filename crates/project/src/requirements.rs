//! Reads requirements files.
//!
//! As in pip, a line is a requirement or a command line. `pep508_rs` parses the one and clap the
//! other, so all that is done here is to join lines, follow includes, and remember line numbers.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::LazyLock;

use clap::Parser;
use regex::{Captures, Regex};
use toml::{Table, Value};
use torchup_base::Result;
use torchup_base::secrets::{mask_credentials_in, mask_secret};
use torchup_profile::{Package, is_package_folder};

use crate::contents::{Contents, Entry, absolute_location};
use crate::file::{File, Files};

/// A project may have this many requirements files.
const MAX_FILES: usize = 200;
/// A shorter value in an address is taken for a name, such as that of a build.
const MIN_TOKEN_BYTES: usize = 12;
const FIX: &str =
    "write one requirement on a line, such as numpy>=2, or an option of pip's such as -r FILE";

/// One line, with those that continue it.
pub(crate) struct Line {
    pub(crate) text: String,
    /// The lines of the file that it takes, which count from 0.
    pub(crate) range: Range<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Requirements,
    Constraints,
}

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct Options {
    #[arg(short, long)]
    requirement: Vec<String>,
    #[arg(short, long)]
    constraint: Vec<String>,
    #[arg(short, long)]
    index_url: Option<String>,
    #[arg(long)]
    extra_index_url: Vec<String>,
    #[arg(short, long)]
    find_links: Vec<String>,
    #[arg(long)]
    no_index: bool,
    #[arg(long)]
    pre: bool,
    #[arg(long)]
    trusted_host: Vec<String>,
    #[arg(long, value_delimiter = ',')]
    no_binary: Vec<String>,
    #[arg(long, value_delimiter = ',')]
    only_binary: Vec<String>,
    #[arg(long)]
    hash: Vec<String>,
    #[arg(long)]
    config_settings: Vec<String>,
    #[arg(long)]
    no_build_isolation: bool,
    /// Every hash that a file gives is checked in any case. The next two change nothing for uv.
    #[arg(long)]
    require_hashes: bool,
    #[arg(long)]
    prefer_binary: bool,
    #[arg(long)]
    use_feature: Vec<String>,
}

pub(crate) struct RequirementsReader<'a> {
    files: Files<'a>,
    contents: &'a mut Contents,
    /// The files that are being read, each included by the one before.
    chain: Vec<PathBuf>,
    done: Vec<(PathBuf, Role)>,
}

impl<'a> RequirementsReader<'a> {
    pub(crate) fn new(files: Files<'a>, contents: &'a mut Contents) -> Self {
        Self {
            files,
            contents,
            chain: Vec::new(),
            done: Vec::new(),
        }
    }

    pub(crate) fn read(&mut self, file: &File) -> Result<()> {
        self.read_as(file, Role::Requirements)
    }

    /// Reads lines that stand in a file of another format.
    pub(crate) fn read_lines(&mut self, file: &File, lines: &[Line]) -> Result<()> {
        for line in lines {
            self.read_line(file, line, Role::Requirements)?;
        }
        Ok(())
    }

    fn read_as(&mut self, file: &File, role: Role) -> Result<()> {
        self.contents.files.push(file.path.clone());
        self.chain.push(
            file.path
                .canonicalize()
                .unwrap_or_else(|_| file.path.clone()),
        );
        for line in logical_lines(&file.text) {
            self.read_line(file, &line, role)?;
        }
        self.chain.pop();
        Ok(())
    }

    fn read_line(&mut self, file: &File, line: &Line, role: Role) -> Result<()> {
        let number = line.range.start + 1;
        let text = self.expand_variables(&line.text);
        mask_credentials_in(&text);
        let (package, options) = split_options(&text);
        let options = match options {
            "" => None,
            options => {
                Some(parse_options(options).map_err(|problem| file.error(number, problem, FIX))?)
            }
        };
        if !package.is_empty() {
            let package = self
                .parse_package(package, file)
                .map_err(|problem| file.error(number, problem, FIX))?;
            self.add_package(package, options.as_ref(), file, line, role)?;
        }
        let Some(options) = options else {
            return Ok(());
        };
        self.add_settings(&options, file, number);
        for path in &options.requirement {
            self.include(file, number, path, role)?;
        }
        for path in &options.constraint {
            self.include(file, number, path, Role::Constraints)?;
        }
        Ok(())
    }

    /// pip replaces `${NAME}`, and leaves one that is not set.
    fn expand_variables(&self, text: &str) -> String {
        static VARIABLE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\$\{([A-Z0-9_]+)\}").expect("a valid pattern"));
        if !text.contains("${") {
            return text.to_owned();
        }
        let expanded = VARIABLE.replace_all(text, |found: &Captures| {
            let Some(value) = self.files.settings.text(&found[1]) else {
                return found[0].to_owned();
            };
            // Variables in addresses exist to keep tokens out of the file, whatever their names are.
            if text.contains("://") && value.len() >= MIN_TOKEN_BYTES && !value.contains(['.', '/'])
            {
                mask_secret(value);
            }
            value.to_owned()
        });
        expanded.into_owned()
    }

    /// pip takes a path from wherever it is started. That is usually the project's folder, or the
    /// one above for a file such as `requirements/dev.txt`.
    fn parse_package(&self, text: &str, file: &File) -> std::result::Result<Package, String> {
        let folder = self.files.folder;
        // pip reads the value of -e as a shell would.
        let is_quoted =
            text.starts_with("-e") && text.ends_with(['"', '\'']) && !text.contains(';');
        let text = &if is_quoted {
            text.replace(['"', '\''], "")
        } else {
            text.to_owned()
        };
        let package = Package::parse(text, folder)?;
        if is_there(&package) {
            return Ok(package);
        }
        for other in [Some(file.folder()), folder.parent()].into_iter().flatten() {
            let package = Package::parse(text, other)?;
            if is_there(&package) {
                return Ok(package);
            }
        }
        Ok(package)
    }

    fn add_package(
        &mut self,
        package: Package,
        options: Option<&Options>,
        file: &File,
        line: &Line,
        role: Role,
    ) -> Result<()> {
        let number = line.range.start + 1;
        let place = file.place(number);
        let Package::Named(requirement) = &package else {
            if role == Role::Constraints {
                return Err(file.error(number, "a constraint needs a name", "write NAME==VERSION"));
            }
            self.contents.add(package, &place);
            return Ok(());
        };
        let project = &mut self.contents.project;
        if let Some(options) = options {
            if !options.hash.is_empty() {
                project
                    .hashes
                    .insert(requirement.to_string(), options.hash.clone());
            }
            for setting in &options.config_settings {
                let (key, value) = setting.split_once('=').unwrap_or((setting, ""));
                let packages = table_in(&mut project.uv, "config-settings-package");
                table_in(packages, requirement.name.as_ref()).insert(key.into(), value.into());
            }
        }
        if role == Role::Constraints {
            project.constraints.push(requirement.clone().at(&place));
            return Ok(());
        }
        self.contents.entries.push(Entry {
            requirement: requirement.clone(),
            file: file.path.clone(),
            lines: line.range.clone(),
            is_conda: false,
        });
        self.contents.add(package, &place);
        Ok(())
    }

    /// Turns pip's options into uv's settings.
    fn add_settings(&mut self, options: &Options, file: &File, number: usize) {
        let place = file.place(number);
        let settings = self.files.settings;
        let contents = &mut *self.contents;
        for url in options.index_url.iter().chain(&options.extra_index_url) {
            if contents.take_torch_index(url, &place, settings) {
                continue;
            }
            let mut index = Table::new();
            index.insert("url".into(), absolute_location(url, file.folder()).into());
            if options.index_url.as_ref() == Some(url) {
                index.insert("default".into(), true.into());
                // The last --index-url is the one that counts.
                if let Some(Value::Array(earlier)) = contents.project.uv.get_mut("index") {
                    earlier.retain(|index| index.get("default").is_none());
                }
            }
            contents.push_setting("index", index.into());
        }
        for location in &options.find_links {
            contents.add_find_links(location, file.folder(), &place, settings);
        }
        for host in &options.trusted_host {
            contents.push_setting("allow-insecure-host", host.as_str().into());
        }
        for (names, key) in [
            (&options.no_binary, "no-binary"),
            (&options.only_binary, "no-build"),
        ] {
            for name in names {
                match name.as_str() {
                    ":all:" | ":none:" => {
                        contents
                            .project
                            .uv
                            .insert(key.into(), (name == ":all:").into());
                    }
                    _ => contents.push_setting(&format!("{key}-package"), name.as_str().into()),
                }
            }
        }
        let uv = &mut contents.project.uv;
        if options.no_index {
            uv.insert("no-index".into(), true.into());
        }
        if options.no_build_isolation {
            uv.insert("no-build-isolation".into(), true.into());
        }
        if options.pre {
            uv.insert("prerelease".into(), "allow".into());
        }
    }

    fn include(&mut self, from: &File, number: usize, given: &str, role: Role) -> Result<()> {
        if given.contains("://") {
            return Err(from.error(
                number,
                format!("{given} is not a file on this machine"),
                "download it, and include the copy",
            ));
        }
        let path = from.folder().join(given);
        let canonical = match path.canonicalize() {
            Ok(canonical) if canonical.is_file() => canonical,
            _ => {
                return Err(from.error(
                    number,
                    format!("there is no file {given} to include"),
                    "check its path, which starts at the including file",
                ));
            }
        };
        if self.chain.contains(&canonical) {
            return Err(from.error(
                number,
                format!("including {given} makes a cycle"),
                "remove that line",
            ));
        }
        if self.done.contains(&(canonical.clone(), role)) {
            return Ok(());
        }
        if self.done.len() == MAX_FILES {
            return Err(from.error(
                number,
                format!("a project may include {MAX_FILES} files at most"),
                "merge some of them",
            ));
        }
        self.done.push((canonical.clone(), role));
        self.read_as(&self.files.read(&canonical)?, role)
    }
}

/// Joins the lines that end in a backslash, and drops comments and empty lines.
fn logical_lines(text: &str) -> Vec<Line> {
    let mut lines = Vec::new();
    let mut joined = String::new();
    let mut start = 0;
    let last = text.lines().count();
    for (index, physical) in text.lines().enumerate() {
        let content = physical[..comment_start(physical)].trim_end();
        joined += content.strip_suffix('\\').unwrap_or(content);
        if content.ends_with('\\') && index + 1 < last {
            continue;
        }
        if !joined.trim().is_empty() {
            lines.push(Line {
                text: joined.trim().replace('\t', " "),
                range: start..index + 1,
            });
        }
        joined.clear();
        start = index + 1;
    }
    lines
}

/// Returns where a line's comment begins, or its length. A `#` inside a word belongs to an address.
pub(crate) fn comment_start(line: &str) -> usize {
    for (index, _) in line.match_indices('#') {
        if line[..index]
            .chars()
            .next_back()
            .is_none_or(char::is_whitespace)
        {
            return index;
        }
    }
    line.len()
}

/// Splits a line into its package and its options, either of which may be empty.
fn split_options(line: &str) -> (&str, &str) {
    let is_editable = line.starts_with("-e") || line.starts_with("--editable");
    if line.starts_with('-') && !is_editable {
        return ("", line);
    }
    match line.find(" --") {
        Some(index) => line.split_at(index),
        None => (line, ""),
    }
}

fn parse_options(text: &str) -> std::result::Result<Options, String> {
    let words = shlex::split(text).ok_or("a quote is not closed")?;
    let options = Options::try_parse_from(words).map_err(|error| {
        let message = error.to_string();
        message
            .lines()
            .next()
            .unwrap_or("")
            .trim_start_matches("error: ")
            .to_owned()
    })?;
    for hash in &options.hash {
        let (algorithm, digits) = hash.split_once(':').unwrap_or(("", ""));
        if digits.is_empty()
            || !format!("{algorithm}{digits}")
                .chars()
                .all(|c| c.is_ascii_alphanumeric())
        {
            return Err(format!("`{hash}` is not a hash such as sha256:HEX"));
        }
    }
    Ok(options)
}

/// Says whether a package is remote, or is a file or a package's folder on this machine.
fn is_there(package: &Package) -> bool {
    let path = match package {
        Package::Unnamed(unnamed) => unnamed.path(),
        Package::Named(requirement) => requirement.path(),
    };
    path.is_none_or(|path| path.is_file() || is_package_folder(&path))
}

fn table_in<'t>(table: &'t mut Table, key: &str) -> &'t mut Table {
    let value = table.entry(key).or_insert(Table::new().into());
    value
        .as_table_mut()
        .expect("only tables are put under this key")
}

/// Reads one requirements file, with all that it includes.
pub(crate) fn read(files: Files, file: &File, contents: &mut Contents) -> Result<()> {
    RequirementsReader::new(files, contents).read(file)
}
