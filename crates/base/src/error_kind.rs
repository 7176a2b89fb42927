//! The kinds of errors and findings. Scripts read them, so a released name never changes.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use strum::{Display, EnumIter, EnumString, IntoEnumIterator};

/// What went wrong. In JSON it is the variant's name in kebab case, such as `driver-too-old`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Display, EnumIter, EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum ErrorKind {
    // An argument or an input file is wrong.
    BadArguments,
    BadBundle,
    BadHostFile,
    BadLock,
    BadLog,
    BadProfile,
    BadProject,
    BadTable,
    BadVenv,
    NoGeneration,
    NotAVenv,
    UnknownTrack,

    // The driver or the GPU does not work.
    DriverHung,
    DriverLibraryMismatch,
    DriverNotLoaded,
    DriverTooOld,
    GpuHardwareFault,
    GpuNoPermission,
    GpuNotVisible,
    GpuOutOfMemory,
    IntegratedGpuVisible,
    NoGpu,
    RocmNoPermission,
    UnsupportedGpu,
    WslLibcuda,

    // The build of torch does not suit the machine.
    CpuOnlyTorch,
    CudaLibrariesMixed,
    CudaLibraryMissing,
    CudaLibraryShadowed,
    GlibcTooOld,
    MacosTooOld,
    NcclLibraryMismatch,
    NoKernelImage,
    NoTorch,
    NoTorchBuild,
    NoTorchToInherit,
    RocmArchUnsupported,
    RosettaPython,
    WrongPlatform,
    WrongTorchBuild,

    // A tool, a Python or a package cannot be had.
    BadArchive,
    CannotBundle,
    ChecksumMismatch,
    IndexUnreachable,
    NoCargo,
    NoGit,
    NoPython,
    NoSolution,
    NoSource,
    NoUv,
    NoWheelForPlatform,
    PackageNotFound,
    PythonHeadersMissing,
    TlsCertificate,

    // Something cannot be compiled.
    BuildFailed,
    BuildIsolationNoTorch,
    CudaHomeUnset,
    ExtensionNameMismatch,
    ExtensionTorchMismatch,
    HostCompilerTooNew,
    NoCompiler,
    NvccTorchMismatch,
    TritonNoCompiler,
    UnsupportedCompiler,

    // The environment is missing or damaged.
    BrokenVenv,
    ChangedMeanwhile,
    CheckFailed,
    DamagedFiles,
    ExtensionAbiMismatch,
    NewerReceipt,
    NoVenv,
    NumpyAbiMismatch,
    TorchvisionMismatch,
    TruncatedLibrary,
    UnmetRequirement,

    // A container, a command or a job cannot be started.
    CannotMount,
    CommandNotFound,
    CommandNotRunnable,
    ContainerFailed,
    ContainerShmSmall,
    ContainerToolkitMissing,
    ContainerWrongArch,
    ImageNotFound,
    NoContainerEngine,
    NoContainerOnMac,
    NoMaster,
    NoScheduler,
    RankLost,
    RendezvousPortInUse,
    SubmitFailed,

    // Another machine cannot be used over SSH.
    ConnectionLost,
    FileConflict,
    HostUnreachable,
    NoSsh,
    RemoteInstallFailed,

    // The work itself failed.
    DiskFull,
    Interrupted,
    Io,
    NoWriteAccess,
    StepFailed,
    StepHadNoEffect,

    /// A kind that only data names: a row of `configs/failures/`, or a finding in a host file.
    #[strum(default)]
    Other(String),
}

impl Serialize for ErrorKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for ErrorKind {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        name.parse().map_err(serde::de::Error::custom)
    }
}

impl JsonSchema for ErrorKind {
    fn schema_name() -> Cow<'static, str> {
        "ErrorKind".into()
    }

    /// The known kinds are examples, not an `enum`, so that output with a new kind stays valid.
    fn json_schema(_generator: &mut SchemaGenerator) -> Schema {
        let known: Vec<Self> = Self::iter()
            .filter(|kind| !matches!(kind, Self::Other(_)))
            .collect();
        json_schema!({
            "description": "What went wrong. A released name never changes, but other names than the examples can appear.",
            "type": "string",
            "examples": known,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_has_a_name_that_reads_back() {
        assert_eq!(ErrorKind::NotAVenv.to_string(), "not-a-venv");
        for kind in ErrorKind::iter() {
            assert_eq!(kind.to_string().parse::<ErrorKind>().unwrap(), kind);
        }
    }

    #[test]
    fn the_schema_is_a_string_with_the_known_names() {
        let schema = schemars::schema_for!(ErrorKind);
        assert_eq!(schema.get("type").unwrap(), "string");
        let examples = schema.get("examples").unwrap().as_array().unwrap();
        assert!(examples.contains(&"driver-too-old".into()));
        assert!(!examples.contains(&"".into()));
    }
}
