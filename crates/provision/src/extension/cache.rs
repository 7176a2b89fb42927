//! Built wheels, kept as `wheels/NAME/KEY/VARIANT/`. uv's own cache ignores torch and the variables.
//!
//! KEY is what the profile and the machine ask for. An installed wheel remembers its path, and so its key.
//! VARIANT is what can be known only at build time: the compiler settings, and the revision of the source.

use std::path::{Path, PathBuf};

use torchup_base::{Result, digest, files};
use torchup_base::{Scratch, dirs};
use torchup_profile::{Extension, Source};

use super::toolchain;
use crate::extension::tree;
use crate::job::Job;
use crate::site::Dist;

const COMPILER_VARIABLES: [&str; 9] = [
    "CC",
    "CXX",
    "CFLAGS",
    "CXXFLAGS",
    "CPPFLAGS",
    "LDFLAGS",
    "CMAKE_ARGS",
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
];

pub(crate) struct Key {
    /// Such as `torch2.13.0-cu130-sm90-cp312-x86_64-HASH`.
    pub(crate) name: String,
    folder: PathBuf,
    settings: String,
    purpose: String,
}

impl Key {
    pub(crate) fn of(job: &Job, extension: &Extension) -> Self {
        let host = job.request.host;
        let torch = job
            .torch()
            .map(|torch| (torch.version.unwrap_or("to come".into()), torch.build));
        // A profile without [torch] can still list it as a package.
        let torch = torch.or_else(|| {
            job.site().torch().map(|torch| {
                (
                    torch.version.without_local().to_string(),
                    torch.build.unwrap_or_default(),
                )
            })
        });
        let archs = toolchain::arch_list(job, extension).filter(|_| extension.cuda != Some(false));
        let sms = archs.as_ref().map(|list| {
            list.split([';', ' '])
                .map(|arch| arch.replace(|c: char| !c.is_ascii_alphanumeric(), ""))
                .collect::<Vec<_>>()
        });
        let variables = extension
            .public_env()
            .into_iter()
            .flat_map(|(name, value)| [name, value]);
        let parts = [
            torch
                .as_ref()
                .map(|(version, build)| format!("torch{}-{build}", version.replace('+', "_"))),
            sms.as_ref().map(|sms| format!("sm{}", sms.join("_"))),
            toolchain::gfx_list(job)
                .filter(|_| extension.cuda != Some(false))
                .map(|list| list.replace(';', "_")),
            job.python
                .as_ref()
                .map(|python| format!("cp3{}", python.minor())),
            Some(host.arch.clone()),
            Some(digest::key(
                [host.os.to_string(), extension.source.to_string()]
                    .into_iter()
                    .chain(variables),
            )),
        ];
        let name = parts.into_iter().flatten().collect::<Vec<_>>().join("-");
        let settings = COMPILER_VARIABLES
            .map(dirs::env_text)
            .into_iter()
            .chain([host.glibc.clone()]);
        let purpose = [
            torch.map(|(version, _)| format!("torch {version}")),
            sms.map(|sms| format!("sm_{}", sms.join(", sm_"))),
        ];
        let purpose = purpose
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(" on ");
        Self {
            folder: dirs::cache()
                .join("wheels")
                .join(extension.name.normalized.as_ref())
                .join(&name),
            settings: digest::key(settings.map(Option::unwrap_or_default)),
            purpose: if purpose.is_empty() {
                purpose
            } else {
                format!(" for {purpose}")
            },
            name,
        }
    }

    /// Such as " for torch 2.13.0 on sm_90"; empty where it is for neither.
    pub(crate) fn purpose(&self) -> &str {
        &self.purpose
    }

    pub(crate) fn has_a_wheel(&self) -> bool {
        self.variants().next().is_some()
    }

    pub(crate) fn wheel(&self, revision: &str) -> Option<PathBuf> {
        sound_wheel_in(&self.variant(revision))
    }

    pub(crate) fn newest_wheel(&self) -> Option<PathBuf> {
        let mut variants: Vec<_> = self.variants().collect();
        variants.sort_by_key(|folder| {
            std::cmp::Reverse(folder.metadata().and_then(|found| found.modified()).ok())
        });
        variants.iter().find_map(|folder| sound_wheel_in(folder))
    }

    /// The folder appears whole or not at all.
    pub(crate) fn store(&self, revision: &str, wheel: &Path) -> Result<PathBuf> {
        let (folder, staging) = (
            self.variant(revision),
            Scratch::new(torchup_base::Settings::of_process())?,
        );
        let content = staging.path().join("variant");
        let checksum = digest::hex_of_file(wheel)?;
        files::rename(wheel, &content.join(files::name_of(wheel)))?;
        files::write_atomically(&content.join("sha256"), checksum.as_bytes())?;
        // Another run may have built the same meanwhile.
        if let Some(theirs) = sound_wheel_in(&folder) {
            return Ok(theirs);
        }
        files::remove(&folder)?;
        files::rename(&content, &folder)?;
        Ok(folder.join(files::name_of(wheel)))
    }

    pub(crate) fn is_of_a_cached_wheel(dist: &Dist) -> bool {
        key_and_variant(dist).is_some()
    }

    /// `None` where torchup did not build `dist`; else why it must be built again, if so.
    pub(crate) fn compare_with_installed(
        &self,
        extension: &Extension,
        dist: &Dist,
    ) -> Option<Option<String>> {
        let (key, variant) = key_and_variant(dist)?;
        if key != self.name {
            return Some(Some(self.difference_from(key)));
        }
        let Source::Path { path } = &extension.source else {
            return Some(None);
        };
        let is_edited = tree::fingerprint(path)
            .is_ok_and(|revision| !variant.ends_with(&digest::key([revision])));
        Some(is_edited.then(|| format!("{} has changed", path.display())))
    }

    pub(crate) fn difference_from(&self, old: &str) -> String {
        let target = |name: &str| {
            name.rsplit_once('-')
                .unwrap_or_default()
                .0
                .replace('-', " ")
        };
        if target(old) == target(&self.name) {
            return "its source or its variables have changed".into();
        }
        format!(
            "it was built for {}, not for {}",
            target(old),
            target(&self.name)
        )
    }

    fn variant(&self, revision: &str) -> PathBuf {
        self.folder
            .join(format!("{}-{}", self.settings, digest::key([revision])))
    }

    fn variants(&self) -> impl Iterator<Item = PathBuf> {
        files::list(&self.folder)
            .into_iter()
            .filter(|folder| files::name_of(folder).starts_with(&self.settings))
    }
}

fn key_and_variant(dist: &Dist) -> Option<(&str, &str)> {
    let (_, rest) = dist
        .direct
        .as_ref()?
        .rsplit_once(&format!("/wheels/{}/", dist.name))?;
    match rest.split('/').collect::<Vec<_>>()[..] {
        [key, variant, _wheel] => Some((key, variant)),
        _ => None,
    }
}

fn sound_wheel_in(folder: &Path) -> Option<PathBuf> {
    let wheel = files::list(folder)
        .into_iter()
        .find(|file| files::name_of(file).ends_with(".whl"))?;
    let checksum = std::fs::read_to_string(folder.join("sha256")).ok()?;
    (digest::hex_of_file(&wheel).ok()? == checksum).then_some(wheel)
}
