//! An extension's source in a git repository.

use std::path::Path;
use std::process::Command;

use torchup_base::{Error, ErrorKind, Result};

use crate::job::Job;
use crate::uv;

pub(super) fn is_local(address: &str) -> bool {
    address.starts_with('/') || address.starts_with("file:")
}

fn run(job: &Job, address: &str, folder: Option<&Path>, args: &[&str]) -> Result<String> {
    let mut command = Command::new("git");
    command.env("GIT_TERMINAL_PROMPT", "0").args([
        "-c",
        "http.lowSpeedLimit=1",
        "-c",
        "http.lowSpeedTime=30",
    ]);
    command
        .env_remove("GIT_DIR")
        .env_remove("GIT_WORK_TREE")
        .env_remove("GIT_INDEX_FILE");
    if is_local(address) {
        // git refuses submodules on the local disk, which is right only for a stranger's repository.
        command.args(["-c", "protocol.file.allow=always"]);
    }
    if let Some(folder) = folder {
        command.current_dir(folder);
    }
    Ok(uv::run(job, command.args(args), &format!("get {address}"))?.stdout)
}

/// A commit's name needs no network. A branch or a tag is looked up.
pub(super) fn commit_of(job: &Job, address: &str, rev: &str) -> Result<String> {
    if rev.len() >= 7 && rev.chars().all(|c| c.is_ascii_hexdigit()) {
        return Ok(rev.into());
    }
    let refs = run(job, address, None, &["ls-remote", "--", address])?;
    let wanted = [
        format!("refs/tags/{rev}^{{}}"),
        format!("refs/tags/{rev}"),
        format!("refs/heads/{rev}"),
        rev.into(),
    ];
    let commit = wanted.iter().find_map(|name| {
        refs.lines()
            .find_map(|line| line.strip_suffix(name)?.strip_suffix('\t'))
    });
    commit.map(Into::into).ok_or_else(|| {
        Error::new(
            ErrorKind::NoSource,
            format!("{address} has no branch or tag `{rev}`"),
            "correct `rev`; a commit needs 7 digits or more",
        )
    })
}

pub(super) fn clone(job: &Job, address: &str, commit: &str, tree: &Path) -> Result<()> {
    job.progress(&format!("cloning {address}"), None);
    run(
        job,
        address,
        None,
        &[
            "clone",
            "--quiet",
            "--no-checkout",
            "--",
            address,
            &tree.to_string_lossy(),
        ],
    )?;
    if run(job, address, Some(tree), &["cat-file", "-e", commit]).is_err() {
        // Such as a pull request's commit, which is on no branch. If this fails too, the checkout says why.
        let _ = run(
            job,
            address,
            Some(tree),
            &["fetch", "--quiet", "origin", commit],
        );
    }
    run(
        job,
        address,
        Some(tree),
        &[
            "checkout",
            "--quiet",
            "--detach",
            &format!("{commit}^{{commit}}"),
        ],
    )?;
    job.progress("cloning its submodules", None);
    run(
        job,
        address,
        Some(tree),
        &["submodule", "update", "--quiet", "--init", "--recursive"],
    )
    .map(drop)
}

/// The whole name of the commit that is checked out in `tree`.
pub(super) fn head(job: &Job, address: &str, tree: &Path) -> Result<String> {
    Ok(run(job, address, Some(tree), &["rev-parse", "HEAD"])?
        .trim()
        .into())
}
