//! Packs an extension's source, without what is private to the machine that it came from.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use torchup_base::text::some_of;
use torchup_base::{Error, ErrorKind, IoContext, Result, Scratch, Settings, files, process};
use torchup_profile::{Extension, Source};
use walkdir::WalkDir;

use crate::events::StepReporter;

const GIT_DEADLINE: Duration = Duration::from_secs(300);
/// A warning names at most this many files.
const MAX_NAMED: usize = 8;

/// Writes `archive` from `tree`, which is torchup's own copy of the source and is pruned for that.
pub(super) fn pack(
    extension: &Extension,
    tree: &Path,
    archive: &Path,
    settings: &Settings,
    reporter: &StepReporter,
) -> Result<()> {
    let name = &extension.name;
    let tree = &tree.canonicalize().or_could_not("read", tree)?;
    let uses_git = remove_repositories(tree)?;
    if let Source::Path { path } = &extension.source
        && path.is_dir()
    {
        let mut ignored = Vec::new();
        if settings.which("git").is_some() {
            ignored = remove_ignored(tree, &files_not_ignored(path, settings)?)?;
        } else if uses_git {
            return Err(Error::new(
                ErrorKind::NoGit,
                format!("there is no git on PATH to tell which files of {name} are ignored"),
                "install git",
            ));
        }
        if !ignored.is_empty() {
            let names = some_of(ignored, MAX_NAMED, ", ");
            reporter.warn(&format!(
                "these files of {name} are left out, because git ignores them: {names}"
            ));
        }
    }

    let outside = confine_links(tree)?;
    if !outside.is_empty() {
        let names = some_of(outside, MAX_NAMED, ", ");
        reporter.warn(&format!(
            "these links of {name} are left out, because they lead out of its source: {names}"
        ));
    }
    write_archive(tree, archive).or_could_not("write", archive)
}

/// Returns the path of everything in `tree` but folders, relative to `tree`.
fn list_files(tree: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for entry in WalkDir::new(tree).sort_by_file_name().into_iter().flatten() {
        if !entry.file_type().is_dir()
            && let Ok(path) = entry.path().strip_prefix(tree)
        {
            paths.push(path.to_owned());
        }
    }
    paths
}

/// Removes each `.git`, because a repository's settings can hold credentials. Says whether the tree
/// had a repository or a `.gitignore`.
fn remove_repositories(tree: &Path) -> Result<bool> {
    let entries: Vec<_> = WalkDir::new(tree).into_iter().flatten().collect();
    let mut uses_git = false;
    for entry in entries {
        if entry.file_name() == ".git" {
            files::remove(entry.path())?;
            uses_git = true;
        } else if entry.file_name() == ".gitignore" {
            uses_git = true;
        }
    }
    Ok(uses_git)
}

/// Removes each file that is not among `kept`, and returns their names.
fn remove_ignored(tree: &Path, kept: &HashSet<PathBuf>) -> Result<Vec<String>> {
    let mut removed = Vec::new();
    for path in list_files(tree) {
        // git's output has been read as UTF-8, so this name must be too.
        let name = path.to_string_lossy().into_owned();
        if !kept.contains(Path::new(&name)) {
            files::remove(&tree.join(&path))?;
            removed.push(name);
            // An ignored folder goes with its last file. One that is not empty cannot be removed.
            for folder in path.ancestors().skip(1) {
                if folder != Path::new("") {
                    let _ = fs::remove_dir(tree.join(folder));
                }
            }
        }
    }
    Ok(removed)
}

/// Returns the files in `folder` that git tracks or would add, relative to `folder`.
fn files_not_ignored(folder: &Path, settings: &Settings) -> Result<HashSet<PathBuf>> {
    let mut listing = git_ls_files(folder, None).unwrap_or_default();
    if listing.is_empty() {
        // The folder is in no repository, or in one that ignores all of it. Its own `.gitignore`
        // files still count, and an empty repository lets git read them.
        let scratch = Scratch::new(settings)?;
        run_git(git(scratch.path()).args(["init", "--quiet"]))?;
        listing = git_ls_files(folder, Some(&scratch.path().join(".git")))?;
    }

    let mut kept = HashSet::new();
    for name in listing.split_terminator('\0') {
        let path = folder.join(name);
        // git lists a submodule or another repository as a whole.
        if path.is_dir() && !path.is_symlink() {
            for inner in files_not_ignored(&path, settings)? {
                kept.insert(Path::new(name).join(inner));
            }
        } else {
            kept.insert(PathBuf::from(name));
        }
    }
    Ok(kept)
}

/// `repository` stands in for the one that holds `folder`.
fn git_ls_files(folder: &Path, repository: Option<&Path>) -> Result<String> {
    let mut command = git(folder);
    if let Some(repository) = repository {
        command.arg("--git-dir").arg(repository);
        command.arg("--work-tree=.");
    }
    command.args([
        "ls-files",
        "-z",
        "--cached",
        "--others",
        "--exclude-standard",
    ]);
    let listing = run_git(&mut command)?;
    // This is how git lists a submodule that is not checked out, from inside it.
    if listing == "./\0" {
        return Ok(String::new());
    }
    Ok(listing)
}

fn git(folder: &Path) -> Command {
    let mut command = Command::new("git");
    command.current_dir(folder);
    // Inside a git hook, these would point at another repository.
    for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
        command.env_remove(name);
    }
    command
}

fn run_git(command: &mut Command) -> Result<String> {
    let finished = process::capture(command, GIT_DEADLINE)?;
    if finished.succeeded() {
        return Ok(finished.stdout);
    }
    let error = Error::new(
        ErrorKind::CannotBundle,
        format!(
            "could not tell which files are ignored: git {}",
            finished.ending
        ),
        "see the lines above, and make `git status` work in the extension's folder",
    );
    Err(error.with_excerpt(finished.tail(6)))
}

/// Makes each link within the tree relative, so that it holds on another machine. Removes the
/// others, and returns their names.
fn confine_links(tree: &Path) -> Result<Vec<String>> {
    let mut links = Vec::new();
    for path in list_files(tree) {
        if tree.join(&path).is_symlink() {
            links.push((tree.join(&path).canonicalize().unwrap_or_default(), path));
        }
    }

    let mut removed = Vec::new();
    for (target, path) in links {
        let link = tree.join(&path);
        files::remove(&link)?;
        let Ok(inside) = target.strip_prefix(tree) else {
            removed.push(path.display().to_string());
            continue;
        };
        let mut relative = PathBuf::from(".");
        for _ in path.iter().skip(1) {
            relative.push("..");
        }
        relative.extend(inside);
        symlink(relative, &link).or_could_not("write", &link)?;
    }
    Ok(removed)
}

fn write_archive(tree: &Path, archive: &Path) -> io::Result<()> {
    let mut tar = tar::Builder::new(GzEncoder::new(File::create(archive)?, Compression::fast()));
    tar.follow_symlinks(false);
    tar.append_dir_all("source", tree)?;
    tar.into_inner()?.finish()?;
    Ok(())
}
