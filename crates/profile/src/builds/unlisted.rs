//! What can be said of a CUDA build that the table lacks, such as `cu121`, from its neighbours.

use crate::builds::hardware::Hardware;
use crate::builds::table::{Cuda, Table};

/// Why a CUDA build that the table lacks cannot run. Each variant holds the reason in words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UnlistedIncompatibility {
    NoKernels(String),
    DriverTooOld(String),
}

impl Table {
    /// Returns what the CUDA version alone rules out for a build that the table lacks.
    pub fn unlisted_incompatibility(
        &self,
        name: &str,
        hardware: &Hardware,
    ) -> Option<UnlistedIncompatibility> {
        let number = cuda_number(name)?;

        // A later CUDA has kernels for at least as new a GPU, so its limit holds for this one too.
        if let Some(later) = self.first_cuda_after(number) {
            let [_, highest] = later.sm;
            if let Some(sm) = hardware.sms.iter().find(|&&sm| sm > highest) {
                let reason = format!("{name} has no kernels for sm_{sm}");
                return Some(UnlistedIncompatibility::NoKernels(reason));
            }
        }

        let needed = self.oldest_driver_for_major(number / 10)?;
        let driver = hardware.driver?;
        if driver < needed {
            let reason = format!("{name} needs driver {needed}, not {driver}");
            return Some(UnlistedIncompatibility::DriverTooOld(reason));
        }
        None
    }

    fn first_cuda_after(&self, number: u32) -> Option<&Cuda> {
        let (_, cuda) = self.cuda_builds().find(|&(listed, _)| listed > number)?;
        Some(cuda)
    }

    /// Returns the oldest driver branch that runs a listed build of this major version of CUDA.
    fn oldest_driver_for_major(&self, major: u32) -> Option<u32> {
        self.cuda_builds()
            .filter(|(number, _)| number / 10 == major)
            .map(|(_, cuda)| cuda.driver)
            .min()
    }

    /// Returns the number and the CUDA of each CUDA build, oldest first.
    fn cuda_builds(&self) -> impl Iterator<Item = (u32, &Cuda)> {
        self.builds.iter().filter_map(|build| {
            let number = cuda_number(&build.name)?;
            let cuda = build.cuda.as_ref()?;
            Some((number, cuda))
        })
    }
}

/// Returns the number in a CUDA build's name, such as 121 for `cu121`, which is CUDA 12.1.
fn cuda_number(name: &str) -> Option<u32> {
    name.strip_prefix("cu")?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::UnlistedIncompatibility::{DriverTooOld, NoKernels};
    use super::*;
    use crate::builds::table::table;

    fn incompatibility(name: &str, sm: u32, driver: u32) -> Option<UnlistedIncompatibility> {
        let hardware = Hardware {
            sms: vec![sm],
            driver: Some(driver),
            ..Hardware::default()
        };
        table().unlisted_incompatibility(name, &hardware)
    }

    #[test]
    fn an_unlisted_build_has_the_limits_of_its_neighbours() {
        assert_eq!(incompatibility("cu121", 90, 580), None);
        assert_eq!(
            incompatibility("cu121", 120, 580),
            Some(NoKernels("cu121 has no kernels for sm_120".into()))
        );
        assert_eq!(
            incompatibility("cu121", 90, 470),
            Some(DriverTooOld("cu121 needs driver 525, not 470".into()))
        );
    }

    #[test]
    fn nothing_is_held_against_a_cuda_newer_than_the_table() {
        assert_eq!(incompatibility("cu990", 990, 470), None);
    }
}
