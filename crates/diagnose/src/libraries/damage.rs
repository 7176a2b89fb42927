//! Reports what the audit found: a broken venv, damaged packages, and files that break an import.

use torchup_base::text::{count, shell_word, some_of};
use torchup_base::{ErrorKind, Layer};
use torchup_failures::{Diagnosis, Finding, Severity};
use torchup_venv::environment::{InspectedEnvironment, Package};
use torchup_venv::{Damage, Problem};

use crate::context::RuleContext;

/// This many damaged packages get a finding each, and the rest share one.
const MAX_SEPARATE_FINDINGS: usize = 5;
/// The shared finding names this many packages.
const MAX_PACKAGES_NAMED: usize = 5;

pub(super) fn check(context: RuleContext, diagnosis: &mut Diagnosis) {
    check_venv(context.environment, diagnosis);
    check_packages(context, diagnosis);
    check_loose_files(context.environment, diagnosis);
    check_dead_paths(context.environment, diagnosis);
}

fn check_venv(environment: &InspectedEnvironment, diagnosis: &mut Diagnosis) {
    let Some(cause) = &environment.venv_fault else {
        return;
    };
    // The interpreter is VENV/bin/python.
    let program = &environment.program;
    let venv = program.ancestors().nth(2).unwrap_or(program);
    let fix = format!("`torchup up --venv {}`", shell_word(venv));
    diagnosis.add_fault(Finding::new(
        ErrorKind::BrokenVenv,
        Layer::Libraries,
        cause,
        fix,
    ));
}

fn check_packages(context: RuleContext, diagnosis: &mut Diagnosis) {
    let damaged: Vec<&Package> = context
        .environment
        .packages
        .iter()
        .filter(|package| !package.damage.is_empty())
        .collect();
    let (separate, rest) = damaged.split_at(damaged.len().min(MAX_SEPARATE_FINDINGS));

    for package in separate {
        // Distributions and providers patch pip, and nothing trains with it.
        let severity = Severity::fault_if(package.name != "pip");
        diagnosis.add(severity, damaged_package(context, package));
    }
    if let Some(first) = rest.first() {
        let names: Vec<&str> = rest.iter().map(|package| package.name.as_str()).collect();
        let fix = repair_fix(context, first, &names);
        let cause = format!(
            "there is damage in {} too",
            some_of(names, MAX_PACKAGES_NAMED, ", ")
        );
        diagnosis.add_fault(Finding::new(
            ErrorKind::DamagedFiles,
            Layer::Libraries,
            cause,
            fix,
        ));
    }
}

/// Describes a package that has damage, by one of its files. A shared library is preferred, so
/// that the finding has the kind which `explain` gives to the loader's error.
fn damaged_package(context: RuleContext, package: &Package) -> Finding {
    let library = package
        .damage
        .iter()
        .find(|damage| is_shared_library(&damage.path));
    let damage = library.unwrap_or(&package.damage[0]);

    // RECORD names a script by a path that climbs out of site-packages.
    let path = damage.path.trim_start_matches("../");
    let mut cause = format!("{}: {path} {}", package.name, damage.problem);
    let others = package.damage.len() - 1;
    if others > 0 {
        cause.push_str(&format!(
            ", and there is damage in {}",
            count(others, "more file")
        ));
    }
    let fix = match chmod_fix(package) {
        Some(fix) => fix,
        None => repair_fix(context, package, &[&package.name]),
    };
    Finding::new(kind_of(damage, &package.name), Layer::Libraries, cause, fix)
}

/// Returns the fix for a package that has lost nothing but run bits. A reinstall would link the
/// very same files from uv's cache again.
fn chmod_fix(package: &Package) -> Option<String> {
    let mut paths = Vec::new();
    for damage in &package.damage {
        if damage.problem != Problem::NotExecutable {
            return None;
        }
        paths.push(shell_word(package.site.join(&damage.path)));
    }
    Some(format!("`chmod +x {}`", paths.join(" ")))
}

fn kind_of(damage: &Damage, package_name: &str) -> ErrorKind {
    if !is_shared_library(&damage.path) {
        return ErrorKind::DamagedFiles;
    }
    match damage.problem {
        Problem::Resized { .. } => ErrorKind::TruncatedLibrary,
        Problem::Missing if package_name.starts_with("nvidia-") => ErrorKind::CudaLibraryMissing,
        _ => ErrorKind::DamagedFiles,
    }
}

fn is_shared_library(path: &str) -> bool {
    path.ends_with(".so") || path.contains(".so.")
}

/// Returns the command that repairs the packages with these names, in the folder of `package`.
fn repair_fix(context: RuleContext, package: &Package, names: &[&str]) -> String {
    let site = context.site_of(package);
    match site.up_command() {
        // A plain `up` may not see damage that it took a hash to find.
        Some(up) if context.environment.is_all_hashed => format!("`{up} --deep`"),
        _ => format!("`{}`", site.reinstall_command(names)),
    }
}

fn check_loose_files(environment: &InspectedEnvironment, diagnosis: &mut Diagnosis) {
    for file in &environment.loose_files {
        let cause = format!("{} {}", file.path.display(), file.problem);
        let fix = format!("`mv {} ~/`", shell_word(&file.path));
        diagnosis.add_fault(Finding::new(
            ErrorKind::DamagedFiles,
            Layer::Libraries,
            cause,
            fix,
        ));
    }
}

/// A folder may be on a disk that is mounted elsewhere, and the other packages work without it.
fn check_dead_paths(environment: &InspectedEnvironment, diagnosis: &mut Diagnosis) {
    for dead_path in &environment.dead_paths {
        let finding = Finding::new(
            ErrorKind::DamagedFiles,
            Layer::Libraries,
            dead_path.to_string(),
            "put the folder back, or install its project again from where it is now",
        );
        diagnosis.add(Severity::Warning, finding);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind(package_name: &str, path: &str, problem: Problem) -> ErrorKind {
        let damage = Damage {
            package: None,
            path: path.to_owned(),
            problem,
        };
        kind_of(&damage, package_name)
    }

    #[test]
    fn only_a_library_that_changed_its_size_is_truncated() {
        let resized = Problem::Resized {
            found: 1,
            recorded: 2,
        };
        assert_eq!(
            kind("torch", "torch/lib/libc10.so", resized.clone()),
            ErrorKind::TruncatedLibrary
        );
        assert_eq!(
            kind("torch", "torch/lib/libc10.so", Problem::Changed),
            ErrorKind::DamagedFiles
        );
        assert_eq!(
            kind("torch", "torch/version.py", resized),
            ErrorKind::DamagedFiles
        );
    }

    #[test]
    fn a_missing_library_is_cudas_only_in_a_wheel_of_nvidias() {
        assert_eq!(
            kind("nvidia-nccl-cu13", "nvidia/libnccl.so.2", Problem::Missing),
            ErrorKind::CudaLibraryMissing
        );
        assert_eq!(
            kind("torch", "torch/lib/libc10.so", Problem::Missing),
            ErrorKind::DamagedFiles
        );
    }
}
