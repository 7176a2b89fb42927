//! Lays one document over the profile that it extends, and validates what comes of that.
//!
//! Tables merge key by key. Packages, extensions and commands merge by name.

use std::collections::{BTreeMap, HashSet};
use std::path::{Component, Path, PathBuf};

use pep508_rs::PackageName;
use torchup_base::{Settings, files, text};
use url::Url;

use crate::catalogue;
use crate::cluster::Cluster;
use crate::container::Container;
use crate::document::Document;
use crate::keys::{EnvTable, ExtensionKeys, SourceKeys, TorchKeys, VerifyKeys};
use crate::located::{Located, Mistake};
use crate::model::{Extension, Profile, Source, Torch};
use crate::origin::Origin;
use crate::values::unnamed::Package;
use crate::verification::{CheckCommand, RESERVED_CHECK_IDS, Verification};

/// The name of one of a document's packages, and its text there.
type OwnPackage<'a> = (PackageName, &'a Located<String>);

/// One document of a chain, with what is needed to understand it.
pub(crate) struct Overlay<'a> {
    pub(crate) document: &'a Document,
    pub(crate) settings: &'a Settings,
    /// The ids of the built-in checks. With `None`, the document's ids are taken on trust.
    pub(crate) builtin_checks: Option<&'a [&'a str]>,
}

impl Overlay<'_> {
    /// Changes `profile` to have everything that the document sets.
    pub(crate) fn apply(&self, profile: &mut Profile) -> Result<(), Mistake> {
        match &self.document.origin {
            Origin::Track(name) => profile.track = Some(name.clone()),
            Origin::File(path) => profile.files.push(files::absolute(path)),
        }

        let keys = &self.document.keys;
        if let Some(table) = &keys.container {
            self.apply_container(table, &mut profile.container);
        }
        apply_env(&keys.env, &mut profile.env)?;
        if let Some(table) = &keys.cluster {
            apply_cluster(table, &mut profile.cluster)?;
        }
        if let Some(python) = &keys.python {
            profile.python = python.value().clone();
        }
        override_with(&mut profile.python_prefer, &keys.python_prefer);
        let packages = self.apply_packages(profile)?;
        if let Some(index) = &keys.prebuilt_index {
            profile.prebuilt_index = Some(self.resolve_index(index)?);
        }
        override_with(&mut profile.project, &keys.project);
        if let Some(table) = &keys.torch {
            self.apply_torch(table, profile.torch.get_or_insert_default());
        }
        if let Some(table) = &keys.verify {
            self.apply_verify(table, &mut profile.verify)?;
        }
        self.apply_extensions(profile, &packages)
    }

    /// Returns words such as `torchup.toml:3`.
    fn place_of<T>(&self, value: &Located<T>) -> String {
        self.place_at(text::line_at(self.document.text.as_bytes(), value.start()))
    }

    fn place_at(&self, line: usize) -> String {
        match &self.document.origin {
            // Only a stored profile is taken on trust, and its lines are not those of the user's file.
            Origin::File(path) if self.builtin_checks.is_none() => {
                format!("stored from {}", files::name_of(path))
            }
            Origin::File(path) => format!("{}:{line}", files::name_of(path)),
            Origin::Track(name) => format!("track {name}"),
        }
    }

    fn resolve_path(&self, path: &Path) -> PathBuf {
        self.document.origin.resolve_path(path, self.settings)
    }

    /// Returns the address of an index, which may be written as a folder's path.
    fn resolve_index(&self, text: &Located<String>) -> Result<String, Mistake> {
        let url = if text.contains("://") {
            Url::parse(text).ok()
        } else if text.is_empty() {
            None
        } else {
            Url::from_file_path(self.resolve_path(Path::new(text.as_str()))).ok()
        };
        match url {
            Some(url) if ["http", "https", "file"].contains(&url.scheme()) => Ok(url.into()),
            _ => Err(Mistake::at(
                text,
                "`prebuilt_index` is neither an address nor a folder",
                "write one that begins with https://, or a folder's path",
            )),
        }
    }

    fn apply_container(&self, table: &Container, container: &mut Container) {
        if let Some(image) = &table.image {
            container.image = Some(image.with_path(|path| self.resolve_path(path)));
        }
        override_with(&mut container.always, &table.always);
        override_with(&mut container.engine, &table.engine);
        override_with(&mut container.args, &table.args);
        for folder in &table.mounts {
            container.mounts.push(self.resolve_path(folder));
        }
    }

    /// Replaces every inherited requirement on a package that the document names. Returns the name
    /// and the text of each of the document's own.
    fn apply_packages(&self, profile: &mut Profile) -> Result<Vec<OwnPackage<'_>>, Mistake> {
        for name in &self.document.keys.without {
            profile.left_out.insert(name.normalized.clone());
            profile
                .packages
                .retain(|inherited| inherited.name != name.normalized);
            profile
                .extensions
                .retain(|inherited| inherited.name != *name);
        }

        let keys = &self.document.keys;
        profile.unnamed.extend(keys.unnamed.iter().cloned());
        let folder = self.resolve_path(Path::new(""));
        let mut own = Vec::new();
        let mut requirements = Vec::new();
        // Counting each package's line from the start of the text would take too long for a long list.
        let mut counted_bytes = 0;
        let mut line = 1;
        for text in &keys.packages {
            let uncounted = &self.document.text.as_bytes()[counted_bytes..text.start()];
            line += text::line_at(uncounted, uncounted.len()) - 1;
            counted_bytes = text.start();
            match Package::parse(text, &folder) {
                Ok(Package::Unnamed(unnamed)) => profile.unnamed.push(unnamed),
                Ok(Package::Named(requirement)) => {
                    own.push((requirement.name.clone(), text));
                    requirements.push(requirement.at(&self.place_at(line)));
                }
                Err(problem) => {
                    return Err(Mistake::at(
                        text,
                        problem,
                        "correct that line; `torchup tracks gh200` prints an example",
                    ));
                }
            }
        }
        if let Origin::Track(_) = self.document.origin {
            profile
                .from_track
                .extend(own.iter().map(|(name, _)| name.clone()));
        }
        profile.replace_packages(requirements);
        Ok(own)
    }

    fn apply_torch(&self, table: &TorchKeys, torch: &mut Torch) {
        if let Some(version) = &table.version {
            torch.version.clone_from(&version.version);
            torch.range.clone_from(&version.range);
            torch.version_place = Some(self.place_of(version));
            torch.is_version_of_track = matches!(self.document.origin, Origin::Track(_));
        }
        override_with(&mut torch.build, &table.build);
        override_with(&mut torch.device, &table.device);
        override_with(&mut torch.nvcc, &table.nvcc);
        override_with(&mut torch.written_build, &table.written_build);
        if let Some(python) = &table.python {
            torch.python = Some(self.resolve_interpreter(python));
        }
    }

    /// Resolves only the interpreter's folder, because a venv's Python is a link that must not be
    /// followed. A bare name stays as it is, to be looked up on PATH.
    fn resolve_interpreter(&self, python: &Path) -> PathBuf {
        if let Some(folder) = python.parent()
            && let Some(name) = python.file_name()
            && folder != Path::new("")
        {
            return self.resolve_path(folder).join(name);
        }
        python.to_owned()
    }

    fn apply_verify(&self, table: &VerifyKeys, verify: &mut Verification) -> Result<(), Mistake> {
        // The commands come first, because `checks` and `require` may name them.
        for command in &table.commands {
            self.validate_command(command)?;
            verify
                .commands
                .retain(|inherited| inherited.id != command.id);
            verify.commands.push(CheckCommand {
                folder: self.resolve_path(&command.folder),
                ..command.value().clone()
            });
        }
        if let Some(ids) = &table.checks {
            let checks = self.validated_check_ids(ids, verify)?;
            // A parent's requirement lapses when its check is not among those that are chosen.
            verify.require.retain(|id| checks.contains(id));
            verify.checks = Some(checks);
        }
        if let Some(ids) = &table.require {
            verify.require = self.validated_check_ids(ids, verify)?;
        }
        Ok(())
    }

    fn validate_command(&self, command: &Located<CheckCommand>) -> Result<(), Mistake> {
        let id = command.id.as_str();
        let is_builtin = self.builtin_checks.is_some() && RESERVED_CHECK_IDS.contains(&id);
        if !is_one_word(id) || is_builtin {
            let problem = format!("{id:?} cannot be the id of a command");
            let fix = "use one word that no built-in check has";
            return Err(Mistake::at(command, problem, fix));
        }
        if command.run.first().is_none_or(String::is_empty) {
            let fix = "write run = [\"python\", \"smoke.py\"]";
            return Err(Mistake::at(command, "`run` names no program", fix));
        }
        Ok(())
    }

    fn validated_check_ids(
        &self,
        ids: &[Located<String>],
        verify: &Verification,
    ) -> Result<Vec<String>, Mistake> {
        let mut validated = Vec::new();
        for id in ids {
            if let Some(builtin_checks) = self.builtin_checks
                && let Err(unknown) = verify.validate_check_id(id, builtin_checks)
            {
                return Err(Mistake::at(id, unknown.problem, unknown.fix));
            }
            validated.push(id.value().clone());
        }
        Ok(validated)
    }

    fn apply_extensions(
        &self,
        profile: &mut Profile,
        packages: &[OwnPackage],
    ) -> Result<(), Mistake> {
        let keys = &self.document.keys;
        let mut names = HashSet::new();
        for table in &keys.extensions {
            if !names.insert(&table.name.normalized) {
                let problem = format!("extension `{}` is listed twice", table.name);
                return Err(Mistake::at(table, problem, "keep one"));
            }
            self.apply_extension(table, profile)?;
        }

        for (name, package) in packages {
            let mut extensions = profile.extensions.iter();
            // A catalogued package is an extension anyway, and the table says how it is built.
            let is_plain_name = package.to_string().parse().as_ref() == Ok(name);
            if extensions.any(|extension| extension.name.normalized == *name)
                && !(is_plain_name && catalogue::find_compiled(name).is_some())
            {
                let problem = format!("`{name}` is both a package and an extension");
                let fix = "set its version in the extension's `source`";
                return Err(Mistake::at(package, problem, fix));
            }
        }

        // An extension takes the place of an inherited package of its name.
        profile
            .packages
            .retain(|package| !names.contains(&package.name));
        Ok(())
    }

    fn apply_extension(
        &self,
        table: &Located<ExtensionKeys>,
        profile: &mut Profile,
    ) -> Result<(), Mistake> {
        let mut source = match &table.source {
            Some(source) => Some(self.resolve_source(source)?),
            None => None,
        };

        let mut extensions = profile.extensions.iter_mut();
        if let Some(inherited) = extensions.find(|extension| extension.name == table.name) {
            if let Some(source) = source {
                inherited.source = source;
                // Which torch could build the old source says nothing of the new one.
                inherited.torch = None;
            }
            return apply_build_options(table, inherited);
        }

        let mut entry = None;
        if source.is_none()
            && let Some(found) = catalogue::find_compiled(&table.name.normalized)
            && let Ok(package) = table.name.to_string().parse()
        {
            source = Some(Source::Package { package });
            entry = Some(found);
        }
        let Some(source) = source else {
            let problem = format!("extension `{}` has no source", table.name);
            let fix = "add one: source = { package = \"NAME==VERSION\" }";
            return Err(Mistake::at(table, problem, fix));
        };
        let mut extension = Extension::new(table.name.clone(), source, profile);
        if let Some(entry) = entry
            && let Some(recipe) = &entry.build
        {
            extension.env.clone_from(&recipe.env);
        }
        apply_build_options(table, &mut extension)?;
        profile.extensions.push(extension);
        Ok(())
    }

    fn resolve_source(&self, table: &Located<SourceKeys>) -> Result<Source, Mistake> {
        match table.value() {
            SourceKeys {
                package: Some(package),
                git: None,
                rev: None,
                path: None,
            } if package.url().is_none_or(|url| is_source_archive(&url)) => Ok(Source::Package {
                package: package.clone(),
            }),
            SourceKeys {
                package: None,
                git: Some(repository),
                rev: Some(rev),
                path: None,
            } => Ok(Source::Git {
                git: self.resolve_repository(repository.to_string()),
                rev: rev.to_string(),
            }),
            SourceKeys {
                package: None,
                git: None,
                rev: None,
                path: Some(path),
            } => Ok(Source::Path {
                path: self.resolve_path(path),
            }),
            _ => Err(Mistake::at(
                table,
                "a source is `package` (a name and a version), or `path`, or `git` with `rev`",
                "write { package = \"NAME==VERSION\" }, { path = \"DIR\" } \
                 or { git = \"URL\", rev = \"COMMIT\" }",
            )),
        }
    }

    fn resolve_repository(&self, repository: String) -> String {
        // Both forms of a remote address, `scheme://host/path` and `user@host:path`, have a colon.
        if repository.contains(':') {
            return repository;
        }
        let folder = self.resolve_path(Path::new(&repository));
        folder.display().to_string()
    }
}

/// Replaces an inherited value if the document sets one.
fn override_with<T: Clone>(inherited: &mut Option<T>, own: &Option<T>) {
    if own.is_some() {
        inherited.clone_from(own);
    }
}

fn apply_build_options(
    table: &Located<ExtensionKeys>,
    extension: &mut Extension,
) -> Result<(), Mistake> {
    apply_env(&table.env, &mut extension.env)?;
    override_with(&mut extension.cuda, &table.cuda);
    override_with(&mut extension.torch, &table.torch);
    override_with(&mut extension.subdirectory, &table.subdirectory);
    if let Some(editable) = table.editable {
        extension.editable = editable;
    }

    if extension.editable && !matches!(extension.source, Source::Path { .. }) {
        let fix = "give it a `path` source, or remove `editable`";
        return Err(Mistake::at(table, "only a folder can be editable", fix));
    }
    if let Some(folder) = &extension.subdirectory
        && folder
            .components()
            .any(|part| !matches!(part, Component::Normal(_) | Component::CurDir))
    {
        let fix = "write a relative path without `..`";
        return Err(Mistake::at(
            table,
            "`subdirectory` leads out of the source",
            fix,
        ));
    }
    Ok(())
}

fn is_source_archive(address: &str) -> bool {
    Url::parse(address)
        .is_ok_and(|url| url.scheme().starts_with("http") && !url.path().ends_with(".whl"))
}

fn apply_env(table: &EnvTable, env: &mut BTreeMap<String, String>) -> Result<(), Mistake> {
    for (name, value) in table {
        if value.contains('\0') {
            let problem = "a variable cannot hold a NUL character";
            return Err(Mistake::at(value, problem, "remove it"));
        }
        env.insert(name.to_string(), value.value().clone());
    }
    Ok(())
}

fn apply_cluster(table: &Located<Cluster>, cluster: &mut Cluster) -> Result<(), Mistake> {
    if let Some(arch) = &table.gpu_arch
        && !is_gpu_arch(arch)
    {
        let fix = "write one such as \"sm_80\" or \"gfx90a\"";
        return Err(Mistake::at(table, "`gpu_arch` is not an architecture", fix));
    }
    cluster.overlay(table);
    Ok(())
}

fn is_gpu_arch(text: &str) -> bool {
    match text.strip_prefix("sm_") {
        Some(number) => number.parse::<u32>().is_ok(),
        None => text.starts_with("gfx"),
    }
}

fn is_one_word(text: &str) -> bool {
    !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
}
