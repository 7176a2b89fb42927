//! `--ssh` puts torchup on a machine: this program, one from a release, or one built there.

use std::env::consts::ARCH;
use std::fs;

use crate::support::{Remote, Server, TORCHUP, World};

/// The tests pretend that the other machine has this processor.
const OTHER_ARCH: &str = "riscv64";

#[test]
fn this_program_is_sent_once_and_again_if_it_is_damaged() {
    let mut laptop = World::new();
    let remote = Remote::bare(&mut laptop, "box");
    remote.world.gpu("NVIDIA H100", "9.0", "580.65");
    laptop
        .ssh(&["detect"])
        .succeeds()
        .says("Installed a copy")
        .says("H100");
    remote
        .world
        .run(remote.world.path("home/.local/bin/torchup"), &["tracks"])
        .succeeds();
    assert_eq!(laptop.ssh(&["detect"]).succeeds().stderr, "");

    remote.world.replace(remote.program(ARCH), "damaged");
    remote.world.replace(
        remote.world.path("home/.local/bin/torchup"),
        "the user's own",
    );
    let output = laptop.ssh(&["detect", "--json"]).says("Installed a copy");
    assert_eq!(
        remote.world.read("home/.local/bin/torchup"),
        "the user's own"
    );

    // What it prints serves as a host file.
    laptop.write("host.json", output.stdout);
    laptop
        .torchup(&["up", "--host", "host.json"])
        .succeeds()
        .says("H100");
}

/// Machines can share a home folder, and a program that is replaced cannot start its children.
#[test]
fn a_program_that_another_machine_installs_during_the_upload_is_kept() {
    let mut laptop = World::new();
    let remote = Remote::bare(&mut laptop, "box");
    let program = remote.program(ARCH);
    let folder = program.parent().unwrap();
    remote.world.script(
        "bin/head",
        &format!("mkdir -p {folder:?}; ln -s '{TORCHUP}' {program:?}; exec /usr/bin/head \"$@\""),
    );
    laptop.ssh(&["detect"]).succeeds().says("Installed a copy");
    assert!(program.is_symlink());
}

#[test]
fn another_processor_gets_the_release_whose_checksum_is_right() {
    let mut laptop = World::new();
    let remote = Remote::bare(&mut laptop, "box");
    remote.pretend_to_be(OTHER_ARCH);
    let server = Server::new(&laptop.root, Some("ada:hunter22"));
    let address = server.url.replace("://", "://ada:hunter22@");
    laptop.set("TORCHUP_RELEASE", format!("{address}/dist"));
    let error_kind = |laptop: &World| {
        let output = laptop.ssh(&["detect", "--json"]);
        assert!(!output.stderr.contains("hunter22") && !output.stdout.contains("hunter22"));
        assert!(!remote.program(OTHER_ARCH).exists());
        output.host_result(3)["error"]["kind"].clone()
    };

    laptop.write_release(ARCH, &laptop.torchup_stand_in());
    assert_eq!(error_kind(&laptop), "remote-install-failed");
    laptop.write_release(OTHER_ARCH, &laptop.script("older", "echo torchup 0.0.1"));
    assert_eq!(error_kind(&laptop), "remote-install-failed");
    laptop.write_release(OTHER_ARCH, &laptop.torchup_stand_in());
    laptop.bash("truncate -s +1 dist/*riscv64*").succeeds();
    assert_eq!(error_kind(&laptop), "checksum-mismatch");

    // This stands in for a disk that alters what is written to it.
    laptop.write_release(OTHER_ARCH, &laptop.torchup_stand_in());
    let head = remote
        .world
        .script("bin/head", "/usr/bin/head \"$@\" && echo more");
    assert_eq!(error_kind(&laptop), "checksum-mismatch");
    fs::remove_file(head).unwrap();

    laptop
        .ssh(&["detect"])
        .succeeds()
        .says("Installed the release's torchup");
    let programs = remote.world.path("home/.local/share/torchup/programs");
    assert_eq!(fs::read_dir(programs).unwrap().count(), 1);
}

/// cargo is stood in for here. `full_the_embedded_source_builds` shows that the source is complete.
#[test]
fn without_a_release_it_is_built_there_and_a_failed_build_shows_why() {
    let mut laptop = World::new();
    let remote = Remote::bare(&mut laptop, "box");
    remote.pretend_to_be(OTHER_ARCH);
    let version = "[ $1 = build ] || exec echo cargo 1.100.0";
    remote.world.script(
        "bin/cargo",
        &format!("{version}\necho 'linker not found'; exit 1"),
    );
    laptop
        .ssh(&["detect"])
        .exits(3)
        .says("could not build")
        .says("linker not found");

    remote.world.script(
        "bin/cargo",
        &format!(
            "{version}\ngrep -q torchup-launch Cargo.lock && test -s crates/cli/main.rs || exit 1
            mkdir -p target/release; ln -s '{TORCHUP}' target/release/"
        ),
    );
    laptop
        .ssh(&["detect"])
        .succeeds()
        .says("Built and installed");
}

#[test]
#[ignore = "needs cargo to build torchup again"]
fn full_the_embedded_source_builds() {
    let mut laptop = World::new();
    let mut remote = Remote::bare(&mut laptop, "box");
    remote.pretend_to_be(OTHER_ARCH);
    let home = std::env::home_dir().unwrap();
    for (name, default) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
        let folder = std::env::var_os(name).unwrap_or_else(|| home.join(default).into());
        remote.world.set(name, folder);
    }
    remote.world.set(
        "PATH",
        crate::support::tools::path_with(&remote.world.path("bin")),
    );
    remote.world.set("CARGO_NET_OFFLINE", "true");
    remote.world.set("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0");
    remote.use_shell("sh");
    laptop
        .ssh(&["detect"])
        .succeeds()
        .says("Built and installed");
}

/// The kernel runs the Arm program under qemu, in a namespace that only this login sees.
#[test]
#[ignore = "needs the Arm release"]
fn full_an_arm_machine_is_set_up_from_the_release() {
    let mut laptop = World::new();
    laptop.add_app();
    let remote = Remote::bare(&mut laptop, "box");
    remote.pretend_to_be("aarch64");
    let shell = remote.world.script(
        "arm-shell",
        r#"exec unshare --map-root-user --mount sh -ec '
            mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
            cat /usr/lib/binfmt.d/qemu-aarch64.conf >/proc/sys/fs/binfmt_misc/register
            exec sh "$@"' sh "$@""#,
    );
    remote.use_shell(shell.to_str().unwrap());
    laptop.set(
        "TORCHUP_RELEASE",
        std::env::var("TORCHUP_TEST_RELEASE").unwrap(),
    );
    assert_eq!(
        laptop.ssh(&["detect", "--json"]).host_result(0)["arch"],
        "aarch64"
    );
    laptop.ssh_up(&["--profile", "profile.toml"]).succeeds();
    laptop
        .ssh(&["run", "app"])
        .succeeds()
        .says("app 1.0 lib 1.0");
}
