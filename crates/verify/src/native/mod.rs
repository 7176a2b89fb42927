//! The native check, which runs the tch program on this environment's libtorch.

mod libtorch;
mod program;

use std::path::{Path, PathBuf};
use std::process::Command;

use torchup_base::Log;
use torchup_profile::Device;

use crate::answer::Answer;
use crate::environment::TestedEnvironment;
use crate::native::libtorch::Libtorch;
use crate::probe::run_to_answer;
use crate::target::VerifyTarget;
use crate::transcript::Transcript;

const LIBRARY_PATH_VARIABLE: &str = if cfg!(target_os = "macos") {
    "DYLD_LIBRARY_PATH"
} else {
    "LD_LIBRARY_PATH"
};
/// Ampere is the first architecture with native bf16.
const FIRST_SM_WITH_BF16: u32 = 80;

/// Returns the command that runs the program, after building it if that is needed and allowed.
/// The error is the check's answer in the case that the program cannot run.
pub(crate) fn prepare(
    target: &VerifyTarget,
    log: &Log,
    progress: &dyn Fn(&str),
) -> Result<Command, Answer> {
    if target.device == Some(Device::Mps) {
        let reason = "the native probe does not use Apple's GPU";
        return Err(Answer::NotApplicable(reason.into()));
    }
    let may_build = target.options.may_build;
    let torch = match Libtorch::find(&target.python) {
        Some(torch) => torch,
        None if may_build => return Err(Answer::Died("this environment has no torch".into())),
        None => return Err(Answer::NotBuiltYet),
    };
    let program = match program::find(&torch, target.settings) {
        Some(program) => program,
        None if may_build => build(&torch, target, log, progress)?,
        None => return Err(Answer::NotBuiltYet),
    };
    tracing::info!("The native check uses {}.", program.display());
    Ok(make_command(&program, &torch, target))
}

pub(crate) fn run(
    mut command: Command,
    answer_file: &Path,
    environment: &TestedEnvironment,
    transcript: &Transcript,
) -> Answer {
    command.arg(answer_file);
    let deadline = environment.deadline;
    run_to_answer(
        &mut command,
        "the native probe",
        answer_file,
        deadline,
        transcript,
    )
}

fn build(
    torch: &Libtorch,
    target: &VerifyTarget,
    log: &Log,
    progress: &dyn Fn(&str),
) -> Result<PathBuf, Answer> {
    let Some(tch) = program::tch_release(&torch.release) else {
        let reason = format!(
            "torchup knows no release of tch for torch {}",
            torch.release
        );
        return Err(Answer::NotApplicable(reason));
    };
    progress(&format!(
        "building the native probe for torch {}, once",
        torch.version
    ));
    program::build(torch, &tch, target.settings, log).map_err(Answer::NotStarted)
}

fn make_command(program: &Path, torch: &Libtorch, target: &VerifyTarget) -> Command {
    let mut library_path = torch.folder.join("lib").into_os_string();
    if let Some(rest) = target.settings.path(LIBRARY_PATH_VARIABLE) {
        library_path.push(":");
        library_path.push(rest);
    }
    let device = target.device.unwrap_or(Device::Cpu);
    let oldest_sm = target.host.sms().first().copied();
    let has_bf16 = device == Device::Cuda && oldest_sm.is_some_and(|sm| sm >= FIRST_SM_WITH_BF16);
    let dtype = if has_bf16 { "bf16" } else { "fp32" };

    let mut command = Command::new(program);
    command
        .arg(device.to_string())
        .arg(dtype)
        .env(LIBRARY_PATH_VARIABLE, library_path)
        .envs(torchup_host::gpu_variables(target.settings));
    // Container images turn TF32 on, which makes an fp32 product less exact than fp32.
    command.env("NVIDIA_TF32_OVERRIDE", "0");
    command
}
