//! The ways in which commands differ when their environment is resolved.

use super::options::{EnvOptions, InstallOptions};

/// What a command will do with its environment.
///
/// | purpose | the receipt | `--skip`, `--torch-build`, login node | the container |
/// |---|---|---|---|
/// | `Build` | counts without `--host` | count | is remembered for the same profile; is entered |
/// | `Export` | counts without `--host`, or with `--venv` | count | is remembered; is not entered |
/// | `Use` | counts | do not count | is the one that the venv was built in; is entered |
/// | `UseInterpreter` | is ignored | do not count | is the flag's; is entered |
/// | `Diagnose` | counts | do not count | is as for `Use`, unless the driver is broken |
/// | `Submit` | counts | do not count | is left to the job |
#[derive(Clone, Copy)]
pub(crate) enum Purpose<'a> {
    /// `up` builds or repairs the venv.
    Build(&'a InstallOptions),
    /// `lock` and `bundle` write down what `up` would install.
    Export(&'a InstallOptions),
    /// `verify`, `bench`, `run` and `shell` start programs in a venv that has been built.
    Use,
    /// `verify --python` starts an interpreter that has nothing to do with the venv.
    UseInterpreter,
    /// `doctor` examines the folder that an interpreter lies in.
    Diagnose,
    /// `job` writes a script in which torchup runs again, on other machines.
    Submit,
}

impl<'a> Purpose<'a> {
    pub(super) fn install_options(self) -> Option<&'a InstallOptions> {
        match self {
            Self::Build(install) | Self::Export(install) => Some(install),
            Self::Use | Self::UseInterpreter | Self::Diagnose | Self::Submit => None,
        }
    }

    /// Says whether what the venv was last built from has a bearing on this command.
    pub(super) fn reads_receipt(self, options: &EnvOptions) -> bool {
        match self {
            Self::Build(install) => !install.is_for_another_machine(),
            // Another machine gets its own track, unless the venv is named.
            Self::Export(install) => {
                !install.is_for_another_machine()
                    || options.venv.is_some()
                    || options.project.is_some()
            }
            Self::UseInterpreter => false,
            Self::Use | Self::Diagnose | Self::Submit => true,
        }
    }
}
