//! Reports what the audit found: a broken venv, damaged packages, and files that break an import.

use torchup_base::text::{count, shell_word, some_of};
use torchup_base::{ErrorKind, Layer};
use torchup_failures::{Diagnosis, Finding, Severity};
use torchup_host::environment::{Environment, Package};

use crate::context::RuleContext;

/// This many damaged packages get a finding each, and the rest share one.
const MAX_SEPARATE_FINDINGS: usize = 5;
/// The shared finding names this many packages.
const MAX_PACKAGES_NAMED: usize = 5;

pub(super) fn check(context: RuleContext, diagnosis: &mut Diagnosis) {
    check_venv(context.environment, diagnosis);
    check_packages(context, diagnosis);
    check_loose_files(context.environment, diagnosis);
}

fn check_venv(environment: &Environment, diagnosis: &mut Diagnosis) {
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
        .find(|(path, _)| is_shared_library(path));
    let (path, problem) = library.unwrap_or(&package.damage[0]);
    let kind = match library {
        Some(_) if problem.starts_with("has ") => ErrorKind::TruncatedLibrary,
        Some(_) if problem == "is missing" && package.name.starts_with("nvidia-") => {
            ErrorKind::CudaLibraryMissing
        }
        _ => ErrorKind::DamagedFiles,
    };

    // RECORD names a script by a path that climbs out of site-packages.
    let path = path.trim_start_matches("../");
    let mut cause = format!("{}: {path} {problem}", package.name);
    let others = package.damage.len() - 1;
    if others > 0 {
        cause.push_str(&format!(
            ", and there is damage in {}",
            count(others, "more file")
        ));
    }
    let fix = repair_fix(context, package, &[&package.name]);
    Finding::new(kind, Layer::Libraries, cause, fix)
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

fn check_loose_files(environment: &Environment, diagnosis: &mut Diagnosis) {
    for (path, problem) in &environment.strays {
        let cause = format!("{} {problem}", path.display());
        let fix = format!("`mv {} ~/`", shell_word(path));
        diagnosis.add_fault(Finding::new(
            ErrorKind::DamagedFiles,
            Layer::Libraries,
            cause,
            fix,
        ));
    }
}
