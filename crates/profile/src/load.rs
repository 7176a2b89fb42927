//! Follows `extends`, and merges the chain of documents into one profile.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use toml::Spanned;
use torchup_base::{Error, ErrorKind, Result, Settings, dirs, text};

use crate::document::{Document, ExtensionKeys, SourceKeys, TorchKeys};
use crate::values::VariableName;
use crate::{Extension, Origin, Profile, Source, Torch, builds, tracks};

const MAX_DEPTH: usize = 16;
const ANY_PYTHON: &str = ">=3.10";
const PREFERRED_PYTHON: &str = "3.12";

impl Profile {
    pub fn load(origin: &Origin, _settings: &Settings, _builtin_checks: &[&str]) -> Result<Self> {
        let document = open(origin)?;
        // What a failed `torchup tracks NAME > FILE` leaves. Taken at its word, it would empty the venv.
        if document.text.trim().is_empty() {
            return Err(Error::bad_input(
                ErrorKind::BadProfile,
                format!("{origin}:1: this profile is empty"),
                "for a bare venv, write packages = []",
            ));
        }
        Self::from_chain(&chain(document)?)
    }

    /// Reads what [`Profile::to_toml`] wrote.
    pub fn from_toml(
        origin: Origin,
        track: Option<String>,
        toml: &str,
        _settings: &Settings,
    ) -> Result<Self> {
        Ok(Self {
            track,
            ..Self::from_chain(&chain(Document::parse(origin, toml.to_owned())?)?)?
        })
    }

    fn from_chain(chain: &[Document]) -> Result<Self> {
        let mut profile = Self {
            origin: match &chain[0].origin {
                Origin::File(path) => Origin::File(dirs::absolute(path)),
                track => track.clone(),
            },
            track: None,
            python: ANY_PYTHON.parse().expect("a valid range"),
            python_prefer: PREFERRED_PYTHON.parse().ok(),
            packages: Vec::new(),
            torch: None,
            extensions: Vec::new(),
            verify: Default::default(),
            container: Default::default(),
            cluster: Default::default(),
            env: Default::default(),
            files: Vec::new(),
        };
        chain
            .iter()
            .rev()
            .try_for_each(|document| profile.overlay(document))?;
        profile.check_python_has_torch(chain)?;
        Ok(profile)
    }

    fn overlay(&mut self, document: &Document) -> Result<()> {
        let keys = &document.keys;
        match &document.origin {
            Origin::Track(name) => self.track = Some(name.clone()),
            Origin::File(path) => self.files.extend(std::path::absolute(path)),
        }
        keys.container
            .iter()
            .for_each(|container| self.container.overlay(document, container));
        self.env.extend(variables(document, &keys.env)?);
        if let Some(table) = &keys.cluster {
            self.cluster.overlay(table.get_ref());
            let is_arch = |arch: &String| {
                arch.starts_with("gfx")
                    || arch
                        .strip_prefix("sm_")
                        .is_some_and(|sm| sm.parse::<u32>().is_ok())
            };
            if !self.cluster.gpu_arch.as_ref().is_none_or(is_arch) {
                return Err(document.error(
                    table,
                    "`gpu_arch` is not an architecture",
                    "write one such as \"sm_80\" or \"gfx90a\"",
                ));
            }
        }
        if let Some(python) = &keys.python {
            self.python = python.get_ref().clone();
        }
        self.python_prefer = keys.python_prefer.clone().or(self.python_prefer.take());
        let named: std::collections::HashSet<_> = keys
            .packages
            .iter()
            .map(|package| &package.get_ref().name)
            .collect();
        self.packages
            .retain(|inherited| !named.contains(&inherited.name));
        self.packages.extend(
            keys.packages
                .iter()
                .map(|package| package.get_ref().clone()),
        );
        if let Some(torch) = &keys.torch {
            self.overlay_torch(document, torch)?;
        }
        keys.verify
            .iter()
            .try_for_each(|verify| self.verify.overlay(document, verify))?;
        let mut seen = std::collections::HashSet::new();
        for extension in &keys.extension {
            let name = &extension.get_ref().name;
            if !seen.insert(&name.normalized) {
                return Err(document.error(
                    extension,
                    &format!("extension `{name}` is listed twice"),
                    "keep one",
                ));
            }
            self.overlay_extension(document, extension)?;
        }
        let is_extension = |name| {
            self.extensions
                .iter()
                .any(|extension| &extension.name.normalized == name)
        };
        if let Some(package) = keys
            .packages
            .iter()
            .find(|package| is_extension(&package.get_ref().name))
        {
            let problem = format!(
                "`{}` is both a package and an extension",
                package.get_ref().name
            );
            return Err(document.error(
                package,
                &problem,
                "set its version in the extension's `source`",
            ));
        }
        // An extension takes the place of an inherited package of its name.
        self.packages
            .retain(|package| !seen.contains(&package.name));
        Ok(())
    }

    fn overlay_torch(&mut self, document: &Document, table: &Spanned<TorchKeys>) -> Result<()> {
        let (keys, old) = (table.get_ref(), self.torch.take().unwrap_or_default());
        // A venv's Python is a link, which must not be followed.
        let python =
            keys.python
                .as_ref()
                .map(|python| match python.parent().zip(python.file_name()) {
                    Some((folder, name)) if folder != Path::new("") => {
                        beside(document, folder).join(name)
                    }
                    _ => python.clone(),
                });
        let torch = Torch {
            version: keys.version.clone().or(old.version),
            build: keys.build.clone().or(old.build),
            device: keys.device.or(old.device),
            python: python.or(old.python),
        };
        if torch.version.is_none()
            && !torch
                .build
                .as_ref()
                .is_some_and(|name| name.is_inherited() || name.is_nightly())
        {
            return Err(document.error(
                table,
                "[torch] has no version",
                "add one: version = \"2.13.0\"",
            ));
        }
        self.torch = Some(torch);
        Ok(())
    }

    fn overlay_extension(
        &mut self,
        document: &Document,
        table: &Spanned<ExtensionKeys>,
    ) -> Result<()> {
        let keys = table.get_ref();
        let source = keys
            .source
            .as_ref()
            .map(|source| source_of(document, source))
            .transpose()?;
        let position = match (
            self.extensions
                .iter()
                .position(|extension| extension.name == keys.name),
            source,
        ) {
            (Some(position), None) => position,
            (Some(position), Some(source)) => {
                // Which torch could build the old source says nothing of the new one.
                self.extensions[position].torch = None;
                self.extensions[position].source = source;
                position
            }
            (None, Some(source)) => {
                let name = keys.name.clone();
                self.extensions.push(Extension {
                    name,
                    source,
                    env: Default::default(),
                    cuda: None,
                    torch: None,
                });
                self.extensions.len() - 1
            }
            (None, None) => {
                let problem = format!("extension `{}` has no source", keys.name);
                return Err(document.error(
                    table,
                    &problem,
                    "add one: source = { package = \"NAME==VERSION\" }",
                ));
            }
        };
        let extension = &mut self.extensions[position];
        extension.env.extend(variables(document, &keys.env)?);
        extension.cuda = keys.cuda.or(extension.cuda);
        extension.torch = keys.torch.clone().or(extension.torch.take());
        Ok(())
    }

    fn check_python_has_torch(&self, chain: &[Document]) -> Result<()> {
        let Some(version) = self
            .torch
            .as_ref()
            .and_then(|torch| torch.pinned_version(None))
        else {
            return Ok(());
        };
        let Some(release) = builds::table().release(&version.version) else {
            return Ok(());
        };
        let shared = self
            .python
            .minors()
            .any(|minor| release.python.minors().any(|other| other == minor));
        match chain
            .iter()
            .find_map(|document| Some((document, document.keys.python.as_ref()?)))
        {
            Some((document, python)) if !shared => Err(document.error(
                python,
                &format!("torch {version} has no wheels for Python {}", self.python),
                &format!("it runs on Python {}", release.python),
            )),
            _ => Ok(()),
        }
    }
}

fn variables(
    document: &Document,
    table: &BTreeMap<VariableName, Spanned<String>>,
) -> Result<Vec<(String, String)>> {
    if let Some(value) = table.values().find(|value| value.get_ref().contains('\0')) {
        return Err(document.error(value, "a variable cannot hold a NUL character", "remove it"));
    }
    table
        .iter()
        .for_each(|(name, value)| torchup_base::mask_variable(&name.to_string(), value.get_ref()));
    Ok(table
        .iter()
        .map(|(name, value)| (name.to_string(), value.get_ref().clone()))
        .collect())
}

fn source_of(document: &Document, table: &Spanned<SourceKeys>) -> Result<Source> {
    match table.get_ref() {
        SourceKeys { package: Some(package), git: None, rev: None, path: None } if package.url().is_none() => {
            Ok(Source::Package { package: package.clone() })
        }
        SourceKeys { package: None, git: Some(git), rev: Some(rev), path: None } => {
            let git = git.to_string();
            // Both `scheme://host/path` and `user@host:path` have a colon.
            let git = if git.contains(':') { git } else { beside(document, Path::new(&git)).display().to_string() };
            Ok(Source::Git { git, rev: rev.to_string() })
        }
        SourceKeys { package: None, git: None, rev: None, path: Some(path) } => {
            Ok(Source::Path { path: beside(document, path) })
        }
        _ => Err(document.error(
            table,
            "a source is `package` (a name and a version), or `path`, or `git` with `rev`",
            "write { package = \"NAME==VERSION\" }, { path = \"DIR\" } or { git = \"URL\", rev = \"COMMIT\" }",
        )),
    }
}

/// A path in a profile is relative to that profile's own folder.
pub(crate) fn beside(document: &Document, path: &Path) -> PathBuf {
    let folder = match &document.origin {
        Origin::File(file) => file.parent().unwrap_or(Path::new("")),
        Origin::Track(_) => Path::new(""),
    };
    let joined = Path::new(".").join(folder).join(dirs::expand_home(path));
    joined
        .canonicalize()
        .unwrap_or_else(|_| dirs::absolute(&joined))
}

pub(crate) fn open(origin: &Origin) -> Result<Document> {
    let text = match origin {
        Origin::Track(name) => tracks::text(name)?.to_owned(),
        Origin::File(path) => text::read_input(path, "profile", ErrorKind::BadProfile)?,
    };
    Document::parse(origin.clone(), text)
}

/// The document, then what it extends, and so on.
fn chain(first: Document) -> Result<Vec<Document>> {
    let identity = |origin: &Origin| match origin {
        Origin::File(path) => Origin::File(path.canonicalize().unwrap_or_else(|_| path.clone())),
        track => track.clone(),
    };
    let mut chain = vec![first];
    while let Some((child, extends)) = chain
        .last()
        .and_then(|last| Some((last, last.keys.extends.as_ref()?)))
    {
        let parent = parent_of(child, extends)?;
        if chain
            .iter()
            .any(|document| identity(&document.origin) == parent)
        {
            let path: Vec<_> = chain
                .iter()
                .map(|document| document.origin.to_string())
                .collect();
            let problem = format!("`extends` makes a cycle: {} -> {parent}", path.join(" -> "));
            return Err(child.error(extends, &problem, "remove one `extends`"));
        }
        if chain.len() == MAX_DEPTH {
            let problem = format!("`extends` goes more than {MAX_DEPTH} levels deep");
            return Err(child.error(extends, &problem, "merge some of these profiles"));
        }
        chain.push(open(&parent)?);
    }
    Ok(chain)
}

fn parent_of(child: &Document, extends: &Spanned<String>) -> Result<Origin> {
    let name = extends.get_ref();
    let file = beside(child, Path::new(name));
    let not_found = |unknown: Error| {
        child.error(
            extends,
            &format!(
                "`{name}` is neither a track nor a file ({})",
                file.display()
            ),
            &unknown.fix,
        )
    };
    match tracks::text(name) {
        Ok(_) => Ok(Origin::Track(name.clone())),
        Err(_) if file.is_file() => Ok(Origin::File(file)),
        Err(unknown) => Err(not_found(unknown)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_character_outside_ascii_fits_only_in_a_url() {
        let read = |text: &str| text.parse::<crate::Requirement>();
        assert!(read("a @ file:///é/a.whl").is_ok());
        for text in ["a; python_version < '3.12'語", "a≥1", "a[é]"] {
            assert!(read(text).unwrap_err().contains("check the"), "{text}");
        }
    }

    #[test]
    fn property_a_profile_is_refused_with_its_line_or_reads_back_the_same() {
        let own = include_str!("../../../tests/fixtures/formats/profile-1.toml");
        let seeds: Vec<_> = tracks::names()
            .map(|name| tracks::text(name).unwrap())
            .chain([own, "packages = [\"a[b]>=1,<2; python_version < '3.12'\", \"c @ https://a.example/c.whl\"]"])
            .collect();
        torchup_mutate::check(&seeds, |bytes| {
            let read = |text: &str| {
                Profile::from_toml(
                    Origin::File("/p.toml".into()),
                    None,
                    text,
                    &Settings::from_variables(&[]),
                )
            };
            match read(&String::from_utf8_lossy(bytes)) {
                Ok(profile) if !profile.to_toml().unwrap().contains("****") => {
                    assert_eq!(
                        read(&profile.to_toml().unwrap())
                            .unwrap()
                            .to_toml()
                            .unwrap(),
                        profile.to_toml().unwrap()
                    )
                }
                Ok(_) => {}
                Err(error) => assert!(error.is_bad_input && error.message.contains(':'), "{error}"),
            }
        });
    }
}
