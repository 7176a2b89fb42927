//! The variables of the user's shell that would fail a check of a healthy environment.

/// These change how Python starts, what it takes for an error, or what it prints. `PYTHONPATH` is
/// not among them, because the `libraries` check reports what it hides.
const PYTHON_VARIABLES: [&str; 20] = [
    "PYTHONASYNCIODEBUG",
    "PYTHONBREAKPOINT",
    "PYTHONDEBUG",
    "PYTHONDEVMODE",
    "PYTHONEXECUTABLE",
    "PYTHONHOME",
    "PYTHONINSPECT",
    "PYTHONINTMAXSTRDIGITS",
    "PYTHONIOENCODING",
    "PYTHONMALLOC",
    "PYTHONMALLOCSTATS",
    "PYTHONOPTIMIZE",
    "PYTHONPLATLIBDIR",
    "PYTHONPROFILEIMPORTTIME",
    "PYTHONSAFEPATH",
    "PYTHONTRACEMALLOC",
    "PYTHONVERBOSE",
    "PYTHONWARNDEFAULTENCODING",
    "PYTHONWARNINGS",
    "PYTHON_GIL",
];

/// From these, torch and accelerate conclude that a process is one rank of a job, and wait for
/// the others. Slurm's variables have no such effect, and `srun` needs them.
const LAUNCHER_VARIABLES: [&str; 16] = [
    "GROUP_RANK",
    "GROUP_WORLD_SIZE",
    "LOCAL_RANK",
    "LOCAL_SIZE",
    "LOCAL_WORLD_SIZE",
    "MASTER_ADDR",
    "MASTER_PORT",
    "MPI_LOCALNRANKS",
    "MPI_LOCALRANKID",
    "NODE_RANK",
    "PALS_RANKID",
    "RANK",
    "ROLE_NAME",
    "ROLE_RANK",
    "ROLE_WORLD_SIZE",
    "WORLD_SIZE",
];
const LAUNCHER_PREFIXES: [&str; 8] = [
    "ACCELERATE_",
    "FSDP_",
    "MV2_COMM_WORLD_",
    "OMPI_COMM_WORLD_",
    "PALS_LOCAL_",
    "PARALLELISM_CONFIG_",
    "PMI_",
    "TORCHELASTIC_",
];

pub(crate) fn changes_python(name: &str) -> bool {
    PYTHON_VARIABLES.contains(&name)
}

pub(crate) fn is_from_launcher(name: &str) -> bool {
    LAUNCHER_VARIABLES.contains(&name)
        || LAUNCHER_PREFIXES
            .iter()
            .any(|prefix| name.starts_with(prefix))
}
