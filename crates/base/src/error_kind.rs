//! The kinds of errors and findings. Scripts read them, so a released name never changes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString};

/// What went wrong. In JSON it is the variant's name in kebab case, such as `driver-too-old`.
#[derive(
    Clone,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Display,
    EnumIter,
    EnumString,
    Deserialize,
    Serialize,
    JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ErrorKind {
    // An argument or an input file is wrong.
    BadArguments,
    BadBundle,
    BadHostFile,
    BadLock,
    BadLog,
    BadProfile,
    BadTable,
    BadVenv,
    NotAVenv,
    UnknownTrack,

    // The driver or the GPU does not work.
    DriverHung,
    DriverLibraryMismatch,
    DriverNotLoaded,
    DriverTooOld,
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
    NoCompiler,
    NvccTorchMismatch,
    TritonNoCompiler,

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

    // The work itself failed.
    DiskFull,
    Interrupted,
    Io,
    NoWriteAccess,
    StepFailed,
    StepHadNoEffect,

    /// A kind that only data names: a row of `configs/failures.toml`, or a finding in a host file.
    #[serde(untagged)]
    #[strum(default)]
    Other(String),
}

impl From<&String> for ErrorKind {
    fn from(name: &String) -> Self {
        Self::from(name.as_str())
    }
}

impl From<&ErrorKind> for ErrorKind {
    fn from(kind: &ErrorKind) -> Self {
        kind.clone()
    }
}
