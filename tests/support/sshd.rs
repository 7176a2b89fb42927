//! A second scratch machine, which a real sshd serves on loopback with keys of its own.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use super::files::TORCHUP;
use super::world::World;

const SSHD: &str = "/usr/sbin/sshd";

pub(crate) struct Remote {
    pub(crate) world: World,
    sshd: Child,
    /// The client's root, which the paths of the copies repeat.
    client_root: PathBuf,
}

impl Remote {
    /// Starts a machine without torchup, which `client` reaches as `name`.
    pub(crate) fn bare(client: &mut World, name: &str) -> Self {
        let world = World::new();
        for key in ["host-key", "user-key"] {
            world
                .run("ssh-keygen", &["-q", "-t", "ed25519", "-N", "", "-f", key])
                .succeeds();
        }
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        drop(listener);
        let root = world.root.display();
        let config = world.write(
            "sshd_config",
            format!(
                "ListenAddress 127.0.0.1:{port}\nHostKey {root}/host-key\nAuthorizedKeysFile {root}/user-key.pub\n\
                 PidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication no\n\
                 SetEnv HOME={root}/home\nForceCommand {root}/login\n"
            ),
        );
        // Only an sshd that root runs needs this folder, and only root can make it.
        let _ = fs::create_dir_all("/run/sshd");
        let mut sshd = Command::new(SSHD);
        sshd.args(["-D", "-f"]).arg(config).stdin(Stdio::null());
        let sshd = sshd
            .spawn()
            .expect("the tests need sshd: run scripts/test.sh");
        super::wait_until("sshd listens", || {
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });

        let host_key = world.read("host-key.pub");
        world.write("known_hosts", format!("[127.0.0.1]:{port} {host_key}"));
        add_host(
            client,
            name,
            &format!(
                "Port {port}\nIdentityFile {root}/user-key\nUserKnownHostsFile {root}/known_hosts"
            ),
        );
        let remote = Self {
            world,
            sshd,
            client_root: client.root.clone(),
        };
        remote.use_shell("sh");
        remote
    }

    /// Starts a machine that has this torchup already, which saves each test the upload.
    pub(crate) fn new(client: &mut World, name: &str) -> Self {
        let remote = Self::bare(client, name);
        let program = remote.program(std::env::consts::ARCH);
        fs::create_dir_all(program.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(TORCHUP, program).unwrap();
        remote
    }

    /// Has each login run in this shell, with the scratch machine's variables as they are now.
    pub(crate) fn use_shell(&self, shell: &str) {
        let mut words = Vec::new();
        for (name, value) in &self.world.env {
            words.push(
                shlex::try_quote(&format!("{name}={value}"))
                    .unwrap()
                    .into_owned(),
            );
        }
        let variables = words.join(" ");
        self.world.script(
            "login",
            &format!("cd && exec /usr/bin/env -i {variables} {shell} -c \"$SSH_ORIGINAL_COMMAND\""),
        );
    }

    /// Has `uname` name another processor.
    pub(crate) fn pretend_to_be(&self, arch: &str) {
        self.world
            .script("bin/uname", &format!("echo Linux {arch}"));
    }

    /// Returns where this build of torchup belongs on the machine.
    pub(crate) fn program(&self, arch: &str) -> PathBuf {
        let build = env!("TORCHUP_BUILD_ID");
        self.world.path(&format!(
            "home/.local/share/torchup/programs/{build}-{arch}/torchup"
        ))
    }

    /// Returns the path of the machine's copy of a path in the client's root.
    pub(crate) fn copy_of(&self, relative: impl AsRef<Path>) -> PathBuf {
        let client_root = self.client_root.strip_prefix("/").unwrap();
        self.world
            .path("home/torchup-work")
            .join(client_root)
            .join(relative)
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        let _ = self.sshd.kill();
        let _ = self.sshd.wait();
    }
}

/// Adds a host on loopback to the client's own configuration of ssh.
pub(crate) fn add_host(client: &mut World, name: &str, options: &str) {
    let earlier = fs::read_to_string(client.path("home/ssh_config")).unwrap_or_default();
    let config = client.write(
        "home/ssh_config",
        format!("{earlier}Host {name}\nHostName 127.0.0.1\nIdentitiesOnly yes\nGlobalKnownHostsFile none\n{options}\n"),
    );
    client.set("TORCHUP_SSH", format!("ssh -F {}", config.display()));
}
