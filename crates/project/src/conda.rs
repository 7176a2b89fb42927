//! Reads conda's `environment.yml`, and finds its packages' equivalents on the Python index.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use glob::Pattern;
use regex::Regex;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;
use torchup_base::Result;
use torchup_base::text::some_of;
use torchup_profile::builds::table;
use torchup_profile::{PythonRange, Requirement, WrittenBuild};

use crate::contents::{Contents, Entry};
use crate::file::{File, Files};
use crate::requirements::{Line, RequirementsReader};

/// A warning names this many of the packages that are left out. `-v` names them all.
const MAX_NAMED: usize = 30;
const FIX: &str = "write `dependencies:` and below it a list of packages, such as `- numpy=2.1`";

static NAMES: LazyLock<Names> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../configs/conda.toml"))
        .expect("the embedded table is valid")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Names {
    not_python: Vec<String>,
    not_python_patterns: Vec<String>,
    python_despite_pattern: Vec<String>,
    renamed: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(expecting = "a conda environment with `dependencies`")]
pub(crate) struct CondaFile {
    pub(crate) dependencies: Vec<Spanned<Dependency>>,
    variables: Option<IgnoredAny>,
}

pub(crate) enum Dependency {
    Conda(String),
    Pip(Vec<Spanned<String>>),
}

/// A package as conda asks for it.
struct MatchSpec<'a> {
    name: String,
    /// The range as Python writes it. It is empty where any version will do.
    range: String,
    /// The digits of the version, as in `11.7.0`.
    version: &'a str,
    build: &'a str,
}

impl CondaFile {
    pub(crate) fn parse(file: &File) -> Result<Self> {
        serde_saphyr::from_str(&file.text).map_err(|error| {
            let line = error
                .location()
                .map_or(1, |location| location.line() as usize);
            let message = error.without_snippet().to_string();
            let problem = message.split(" at line ").next().unwrap_or(&message);
            file.error(
                line.max(1),
                problem.replace("missing field", "expected the key"),
                FIX,
            )
        })
    }
}

pub(crate) fn line_of<T>(value: &Spanned<T>) -> usize {
    (value.referenced.line() as usize).max(1)
}

pub(crate) fn read(files: Files, file: &File, contents: &mut Contents) -> Result<()> {
    contents.files.push(file.path.clone());
    let environment = CondaFile::parse(file)?;
    // conda runs pip last, so pip's packages replace conda's of the same name.
    for dependency in &environment.dependencies {
        if let Dependency::Pip(items) = &dependency.value {
            let mut lines = Vec::new();
            for item in items {
                lines.push(Line {
                    text: item.value.trim().to_owned(),
                    range: line_of(item) - 1..line_of(item),
                });
            }
            RequirementsReader::new(files, contents).read_lines(file, &lines)?;
        }
    }
    let from_pip: Vec<_> = contents
        .packages
        .iter()
        .map(|package| package.name.clone())
        .collect();

    let mut left_out = Vec::new();
    for dependency in &environment.dependencies {
        let Dependency::Conda(text) = &dependency.value else {
            continue;
        };
        let line = line_of(dependency);
        let Some(spec) = MatchSpec::parse(text) else {
            return Err(file.error(line, format!("`{text}` is not a conda package"), FIX));
        };
        if let Some(name) = spec.torch_build() {
            contents.written_build.get_or_insert(WrittenBuild {
                name,
                place: Some(file.place(line)),
            });
        }
        match spec.name.as_str() {
            "python" => {
                contents.python = spec
                    .python_range()
                    .map_err(|problem| file.error(line, problem, "name a Python from 3.8 on"))?
            }
            "pip" | "pytorch-cuda" | "cpuonly" => {}
            _ => match spec.to_requirement() {
                None => left_out.push(spec.name),
                Some(requirement) if from_pip.contains(&requirement.name) => {}
                Some(requirement) => add(requirement, file, line, contents),
            },
        }
    }
    if environment.variables.is_some() {
        contents.project.notes.push(format!(
            "the `variables` of {} are not set; `env` under [tool.torchup] does that",
            file.name
        ));
    }
    if !left_out.is_empty() {
        tracing::info!(
            "These conda packages are left out: {}.",
            left_out.join(", ")
        );
        contents.project.notes.push(format!(
            "left out of {}, since the Python index has no equivalent: {}",
            file.name,
            some_of(left_out, MAX_NAMED, ", ")
        ));
    }
    Ok(())
}

fn add(requirement: Requirement, file: &File, line: usize, contents: &mut Contents) {
    if !table().is_torch_or_companion(&requirement.name) {
        contents
            .project
            .optional
            .extend(requirement.name.as_ref().parse());
    }
    contents.entries.push(Entry {
        requirement: requirement.clone(),
        file: file.path.clone(),
        lines: line - 1..line,
        is_conda: true,
    });
    contents.packages.push(requirement.at(&file.place(line)));
}

impl<'a> MatchSpec<'a> {
    /// Reads `[CHANNEL::]NAME[ VERSION[=BUILD]]`.
    fn parse(text: &'a str) -> Option<Self> {
        static FORM: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(
                r#"^(?x)
                (?:\S+::)? (?<name>[A-Za-z0-9_][A-Za-z0-9_.+-]*) \s*
                (?:\[\s*version\s*=\s*["']?)?
                (?<operator>[=<>!~]*) \s*
                (?<version>[0-9*][\w.*+!]*(?:\s*[,|]\s*[=<>!~]*\s*[\w.*]+)*)?
                (?:[=\s]\s*(?<build>[\w.*+]+))?
                (?:["']?\]|\[.*\])?$"#,
            )
            .expect("a valid pattern")
        });
        let parts = FORM.captures(text.trim())?;
        let part = |name| parts.name(name).map_or("", |found| found.as_str());
        let version = part("version");
        let digits = version.trim_end_matches(['*', '.']);
        let range = match part("operator") {
            // Python has no way to write "this or that".
            _ if digits.is_empty() || version.contains('|') => String::new(),
            // The index may have more digits than conda, as in OpenCV's 4.6.0.66.
            "" | "=" => format!("=={digits}.*"),
            operator @ ("==" | "!=") if version.ends_with('*') => format!("{operator}{digits}.*"),
            operator @ ("==" | "!=") => format!("{operator}{version}"),
            operator => format!("{operator}{}", version.replace(".*", "")),
        };
        Some(Self {
            name: part("name").to_lowercase(),
            range,
            version: digits,
            build: part("build"),
        })
    }

    /// Returns the build of torch that this package selects.
    fn torch_build(&self) -> Option<String> {
        let cuda = match self.name.as_str() {
            "cpuonly" | "pytorch-cpu" => return Some("cpu".into()),
            "pytorch-cuda" | "cudatoolkit" | "cuda-version" => self.version,
            // Its builds have names such as `py3.9_cuda11.7_cudnn8.5.0_0`.
            "pytorch" => self
                .build
                .split('_')
                .find_map(|part| part.strip_prefix("cuda"))?,
            _ => return None,
        };
        let digits: String = cuda.split('.').take(2).collect();
        if digits.len() == 3 && digits.parse::<u32>().is_ok() {
            Some(format!("cu{digits}"))
        } else {
            None
        }
    }

    /// conda has every patch release of Python, and a machine has one. So only the minor is kept.
    fn python_range(&self) -> std::result::Result<Option<PythonRange>, String> {
        if self.range.is_empty() {
            return Ok(None);
        }
        if self.range.starts_with("==") {
            let minor: Vec<&str> = self.version.split('.').take(2).collect();
            return minor.join(".").parse().map(Some);
        }
        self.range.parse().map(Some)
    }

    fn to_requirement(&self) -> Option<Requirement> {
        let name = match NAMES.renamed.get(&self.name) {
            Some(renamed) => renamed,
            None if self.is_not_python() => return None,
            None => &self.name,
        };
        // Only an exact pin on torch shows which build its other pins were written for.
        let is_torchs = name
            .parse()
            .is_ok_and(|name| table().is_torch_or_companion(&name));
        if is_torchs && self.range.starts_with("==") && self.version.matches('.').count() == 2 {
            return format!("{name}=={}", self.version).parse().ok();
        }
        // conda allows versions that Python does not, such as 2023c.
        format!("{name}{}", self.range)
            .parse()
            .or_else(|_| name.parse())
            .ok()
    }

    fn is_not_python(&self) -> bool {
        if NAMES.python_despite_pattern.contains(&self.name) {
            return false;
        }
        let mut patterns = NAMES
            .not_python_patterns
            .iter()
            .filter_map(|pattern| Pattern::new(pattern).ok());
        NAMES.not_python.contains(&self.name) || patterns.any(|pattern| pattern.matches(&self.name))
    }
}

/// An untagged enum would lose the line numbers inside the pip section.
impl<'de> Deserialize<'de> for Dependency {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_any(DependencyVisitor)
    }
}

struct DependencyVisitor;

impl<'de> Visitor<'de> for DependencyVisitor {
    type Value = Dependency;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a package, or `pip:` with a list")
    }

    fn visit_str<E>(self, text: &str) -> std::result::Result<Dependency, E> {
        Ok(Dependency::Conda(text.to_owned()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> std::result::Result<Dependency, A::Error> {
        let mut items = Vec::new();
        while let Some(key) = map.next_key::<String>()? {
            if key != "pip" {
                return Err(serde::de::Error::custom(format!(
                    "expected `pip:`, not `{key}:`"
                )));
            }
            items.extend(
                map.next_value::<Option<Vec<Spanned<String>>>>()?
                    .unwrap_or_default(),
            );
        }
        Ok(Dependency::Pip(items))
    }
}
