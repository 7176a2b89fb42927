//! Gets a matching torchup running on the other machine. The calls are those of `shell/ssh.sh`.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use tokio::sync::oneshot;
use torchup_base::{Error, ErrorKind, IoContext, Result, digest};

use super::connection::Connection;
use super::event::{Event, Listener};
use super::failure::Attempt;
use crate::ssh::frames::CHUNK_BYTES;
use crate::ssh::protocol;

const SCRIPT: &str = include_str!("../../../shell/ssh.sh");

/// Takes the name of one of the release's archives, and returns a file whose checksum it has verified.
pub type ReleaseFetcher = Arc<dyn Fn(&str) -> Result<PathBuf> + Send + Sync>;

/// The ways to get this build of torchup for another machine.
pub struct Program {
    /// This is the same for all builds from the same source, whatever their platform.
    pub build_id: &'static str,
    /// That source, as a gzipped tar.
    pub source: &'static [u8],
    /// This is `None` unless the user has named a release.
    pub release: Option<ReleaseFetcher>,
}

/// The kind of a machine, in the words of Rust's `std::env::consts`.
pub(super) struct Platform {
    os: &'static str,
    arch: String,
}

impl Platform {
    /// Reads the output of `uname -sm`.
    fn from_uname(text: &str) -> Result<Self> {
        match text.split_once(' ') {
            // Under Rosetta a Mac calls itself x86_64, and runs the Arm program all the same.
            Some(("Darwin", _)) => Ok(Self {
                os: "macos",
                arch: "aarch64".into(),
            }),
            Some(("Linux", arch)) => Ok(Self {
                os: "linux",
                arch: arch.replace("arm64", "aarch64"),
            }),
            _ => Err(Error::new(
                ErrorKind::WrongPlatform,
                format!("that machine runs {text}, and torchup needs Linux or macOS"),
                "on Windows, connect to an SSH server inside WSL2",
            )),
        }
    }

    fn is_this_machines(&self) -> bool {
        self.os == std::env::consts::OS && self.arch == std::env::consts::ARCH
    }

    fn archive_name(&self) -> String {
        match self.os {
            "macos" => format!("torchup-{}-apple-darwin.tar.gz", self.arch),
            _ => format!("torchup-{}-unknown-linux-musl.tar.gz", self.arch),
        }
    }
}

/// Starts the agent if it is installed already. Otherwise it returns the kind of the machine.
pub(super) async fn greet(
    connection: &mut Connection,
    program: &Program,
) -> Attempt<Option<Platform>> {
    let call = format!("greet {} {}\n", program.build_id, protocol::version());
    // If ssh has failed already, reading its output tells more than this write's error does.
    let _ = connection.write(format!("{SCRIPT}{call}").as_bytes()).await;
    let reply = connection.reply(|_| {}).await?;
    match reply.strip_prefix("missing ") {
        Some(uname) => Ok(Some(Platform::from_uname(uname)?)),
        None => Ok(None),
    }
}

pub(super) struct Installer<'a> {
    pub(super) connection: &'a mut Connection,
    pub(super) program: &'a Program,
    pub(super) listener: Listener<'a>,
}

impl Installer<'_> {
    /// Installs torchup in the quickest way that works there, and starts the agent.
    pub(super) async fn install(mut self, platform: &Platform) -> Attempt<()> {
        let machine = format!("{} {}", platform.os, platform.arch);
        if platform.is_this_machines() {
            let path = std::env::current_exe().or_could_not("find", Path::new("torchup"))?;
            self.upload_file(&path).await?;
            // It does not run if that machine's C library is older than this one's, for example.
            if self.call("install_program").await? == "started" {
                self.status("Installed a copy of this torchup.");
                return Ok(());
            }
        }

        if let Some(fetch) = &self.program.release {
            self.progress("fetching the release", None);
            let archive = fetch_in_background(fetch.clone(), platform.archive_name()).await?;
            self.upload_file(&archive).await?;
            if self.call("install_release").await? != "started" {
                return Err(Error::new(
                    ErrorKind::RemoteInstallFailed,
                    "the torchup in TORCHUP_RELEASE is another version, or does not run on that machine",
                    "name the release that this torchup is from, or unset it to build from source",
                )
                .into());
            }
            self.status(&format!("Installed the release's torchup for {machine}."));
            return Ok(());
        }

        self.status(&format!(
            "Building torchup for {machine} on that machine, which takes minutes, once. \
             TORCHUP_RELEASE would supply it ready-made."
        ));
        let source = self.program.source;
        let checksum = hex::encode(digest::of_bytes(source));
        self.upload(source, source.len() as u64, &checksum).await?;
        if self.call("install_source").await? != "started" {
            return Err(install_error("build").into());
        }
        self.status("Built and installed torchup.");
        Ok(())
    }

    async fn upload_file(&mut self, path: &Path) -> Attempt<()> {
        let checksum = digest::hex_of_file(path)?;
        let file = File::open(path).or_could_not("read", path)?;
        let bytes = file.metadata().or_could_not("read", path)?.len();
        self.upload(file, bytes, &checksum).await
    }

    async fn upload(&mut self, mut content: impl Read, bytes: u64, checksum: &str) -> Attempt<()> {
        self.call(&format!("receive {bytes} {checksum}")).await?;
        let mut chunk = vec![0; CHUNK_BYTES];
        let mut sent = 0;
        // The shell would take any byte beyond the announced size for a command.
        while sent < bytes {
            let length = (bytes - sent).min(CHUNK_BYTES as u64) as usize;
            content
                .read_exact(&mut chunk[..length])
                .or_could_not("read", Path::new("torchup"))?;
            if self.connection.write(&chunk[..length]).await.is_err() {
                // The reply says why the shell has stopped reading.
                break;
            }
            sent += length as u64;
            self.progress("sending torchup", Some(sent as f64 / bytes as f64));
        }
        self.reply().await?;
        Ok(())
    }

    async fn call(&mut self, call: &str) -> Attempt<String> {
        self.connection
            .write(format!("{call}\n").as_bytes())
            .await?;
        self.reply().await
    }

    async fn reply(&mut self) -> Attempt<String> {
        let listener = self.listener;
        let show = |text: &str| {
            listener(Event::Progress { text, done: None });
        };
        let reply = self.connection.reply(show).await?;
        match reply.strip_prefix("failed ") {
            Some(reason) => Err(install_error(reason).into()),
            None => Ok(reply),
        }
    }

    fn status(&self, text: &str) {
        (self.listener)(Event::Status(text));
    }

    fn progress(&self, text: &str, done: Option<f64>) {
        (self.listener)(Event::Progress { text, done });
    }
}

/// A download blocks its thread, and must hold up neither the other machines nor Ctrl-C.
async fn fetch_in_background(fetch: ReleaseFetcher, archive: String) -> Result<PathBuf> {
    let (sender, receiver) = oneshot::channel();
    thread::spawn(move || sender.send(fetch(&archive)));
    receiver
        .await
        .map_err(io::Error::other)
        .or_could_not("fetch", Path::new("the release"))?
}

/// `reason` is the word that the script has given to `fail`.
fn install_error(reason: &str) -> Error {
    let (message, fix) = match reason {
        "checksum" => {
            return Error::new(
                ErrorKind::ChecksumMismatch,
                "torchup arrived on that machine with another checksum, and was not installed",
                "run the command again; if it repeats, that machine's disk or memory may be faulty",
            );
        }
        "no-checksum" => (
            "that machine has neither sha256sum nor shasum, to verify the upload with",
            "install coreutils there",
        ),
        "unpack" => (
            "could not unpack torchup on that machine",
            "check that it has tar, gzip and free space",
        ),
        "build" => (
            "could not build torchup on that machine",
            "building needs bash, a C compiler and a network there; or set TORCHUP_RELEASE to a release",
        ),
        _ => (
            "could not write torchup to ~/.local/share on that machine",
            "check the free space and the permissions of your home folder there",
        ),
    };
    Error::new(ErrorKind::RemoteInstallFailed, message, fix)
}
