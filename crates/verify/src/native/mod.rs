//! The native check: runs the tch program on this environment's libtorch.

mod libtorch;
mod program;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use torchup_base::Log;
use torchup_base::dirs::{self};
use torchup_profile::Device;

use self::libtorch::Libtorch;
use crate::VerifyTarget;
use crate::probe::{self, Answer};
use crate::transcript::Transcript;

/// The program for this environment, built now if that is allowed; or the answer that takes its place.
pub(crate) fn prepare(
    subject: &VerifyTarget,
    log: &Log,
    progress: &dyn Fn(&str),
) -> std::result::Result<Command, Answer> {
    if subject.device == Some(Device::Mps) {
        return Err(Answer::NotApplicable(
            "the native probe does not use Apple's GPU".into(),
        ));
    }
    let torch = Libtorch::of(&subject.python);
    let built = torch.as_ref().and_then(program::find);
    if built.is_none() && !subject.options.may_build {
        return Err(Answer::NotBuiltYet);
    }
    let torch = torch.ok_or_else(|| Answer::Died("this environment has no torch".into()))?;
    let program = match built {
        Some(program) => program,
        None => {
            let releases: BTreeMap<String, String> =
                toml::from_str(include_str!("../../../../configs/native-probe.toml"))
                    .unwrap_or_default();
            let tch = releases.get(&torch.release).ok_or_else(|| {
                Answer::NotApplicable(format!(
                    "torchup knows no release of tch for torch {}",
                    torch.release
                ))
            })?;
            progress(&format!(
                "building the native probe for torch {}, once",
                torch.version
            ));
            program::build(&torch, tch, log).map_err(Answer::Refused)?
        }
    };
    let mut command = Command::new(program);
    let search_path = if cfg!(target_os = "macos") {
        "DYLD_LIBRARY_PATH"
    } else {
        "LD_LIBRARY_PATH"
    };
    let folders = [torch.folder.join("lib")]
        .into_iter()
        .chain(dirs::env_path(search_path));
    command.env(
        search_path,
        folders
            .map(PathBuf::into_os_string)
            .collect::<Vec<_>>()
            .join(":".as_ref()),
    );
    let device = subject.device.unwrap_or(Device::Cpu);
    let has_bf16 = device == Device::Cuda
        && subject
            .host
            .sms()
            .first()
            .is_some_and(|&oldest| oldest >= 80);
    command
        .args([
            device.to_string().as_str(),
            if has_bf16 { "bf16" } else { "fp32" },
        ])
        .envs(torchup_host::gpu_variables(
            torchup_base::Settings::of_process(),
        ));
    Ok(command)
}

pub(crate) fn run(
    mut command: Command,
    folder: &Path,
    subject: &VerifyTarget,
    log: &Transcript,
) -> Answer {
    let answer_file = folder.join("native.json");
    // Under TF32, which images turn on, an fp32 product is not one.
    command.env("NVIDIA_TF32_OVERRIDE", "0").arg(&answer_file);
    probe::collect(&mut command, "the native probe", &answer_file, subject, log)
}
