//! The installed torch. Its build is judged from `torch/version.py`, since `2.13.0+cpu` satisfies `==2.13.0`.

use pep440_rs::Version;
use torchup_base::text;
use torchup_profile::{Device, TorchTarget, builds};

use super::{Site, torch_name};

pub(crate) struct InstalledTorch {
    pub(crate) version: Version,
    /// `None` where neither the file nor the version's label tells.
    pub(crate) build: Option<String>,
}

impl Site {
    pub(crate) fn torch(&self) -> Option<InstalledTorch> {
        let version = self.get(&torch_name())?.version.clone();
        let source =
            std::fs::read_to_string(self.path.join("torch/version.py")).unwrap_or_default();
        Some(InstalledTorch {
            build: build_in(&source).or(builds::local_label(&version)),
            version,
        })
    }
}

impl InstalledTorch {
    /// `None` where its build is unknown. A Mac's looks like a CPU's.
    pub(crate) fn device(&self) -> Option<Device> {
        Device::from_build_name(self.build.as_deref()?)
    }

    /// As in "13.0".
    pub(crate) fn cuda_version(&self) -> Option<String> {
        let (major, minor) = self
            .build
            .as_ref()?
            .strip_prefix("cu")?
            .split_at_checked(2)?;
        Some(format!("{major}.{minor}"))
    }

    pub(crate) fn objection(&self, wanted: &TorchTarget) -> Option<String> {
        wanted.version_incompatibility(&self.version).or_else(|| {
            let build = self.build.as_ref()?;
            wanted
                .build_incompatibility(&self.version, build)
                .map(|why| format!("torch is the {build} build, but {why}"))
        })
    }
}

fn build_in(source: &str) -> Option<String> {
    let value = |name: &str| text::python_constant(source, name);
    let major_minor = |name| {
        Some(
            value(name)
                .filter(|&text| text != "None")?
                .split('.')
                .take(2)
                .collect::<Vec<_>>(),
        )
    };
    let cuda = major_minor("cuda").map(|parts| format!("cu{}", parts.concat()));
    let rocm = || major_minor("hip").map(|parts| format!("rocm{}", parts.join(".")));
    cuda.or_else(rocm)
        .or_else(|| value("cuda").map(|_| "cpu".into()))
}

#[cfg(test)]
mod tests {
    use super::build_in;

    #[test]
    fn tells_the_builds_apart() {
        assert_eq!(
            build_in("cuda: Optional[str] = '12.6'\nhip: Optional[str] = None\n").unwrap(),
            "cu126"
        );
        assert_eq!(
            build_in("cuda = None\nhip = '7.2.26015-fc0'\n").unwrap(),
            "rocm7.2"
        );
        assert_eq!(
            build_in("__all__ = ['cuda']\ncuda = None\nhip = None\n").unwrap(),
            "cpu"
        );
        assert_eq!(build_in(""), None);
    }
}
