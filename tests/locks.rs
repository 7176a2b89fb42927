//! `lock`, and `up --lock`.

use std::fs;

use crate::support::{Output, Server, TORCH, Wheel, World, fixture, tar_gz, tools};

fn lock(world: &World, args: &[&str]) -> String {
    world
        .torchup(
            &[
                &[
                    "lock",
                    "--profile",
                    "profile.toml",
                    "--venv",
                    "venv",
                    "-o",
                    "pylock.toml",
                ],
                args,
            ]
            .concat(),
        )
        .succeeds();
    fs::read_to_string(world.path("pylock.toml")).unwrap()
}

fn up(world: &World, args: &[&str]) -> Output {
    world.torchup(
        &[
            &[
                "up",
                "--json",
                "--no-verify",
                "--venv",
                world.venv.to_str().unwrap(),
            ],
            args,
        ]
        .concat(),
    )
}

fn with_index() -> (World, Server) {
    let mut world = World::new();
    world.add_app();
    let index = world.serve_wheels(Some("ada:hunter22"));
    (world, index)
}

#[test]
fn a_lock_reproduces_the_venv_and_keeps_it_so() {
    let (mut world, _index) = with_index();
    world.up_online().succeeds();
    world.add(Wheel::new("mine", "3.0"));
    world.pip(&["install", "mine"]);
    world.add(Wheel::lib("2.0"));
    let text = lock(&world, &[]);
    assert!(
        !text.contains("hunter22") && !text.contains("ada:"),
        "{text}"
    );

    fs::remove_file(world.path("profile.toml")).unwrap();
    world.venv = world.path("second");
    world.set("UV_CACHE_DIR", "cold");
    up(&world, &["--lock", "pylock.toml"]).succeeds();
    assert_eq!(world.freeze(), "app==1.0\nlib==1.0\nmine==3.0\n");
    up(&world, &["--lock", "pylock.toml"]).changes_nothing();

    // The lock is a standard pylock.toml, so plain uv installs it too.
    world.bash("uv venv --python python3 third && uv pip sync --offline --python third/bin/python pylock.toml && third/bin/app").succeeds();

    fs::remove_file(world.path("pylock.toml")).unwrap();
    up(&world, &[]).changes_nothing();
    world.pip(&["install", "lib==2.0"]);
    fs::remove_file(world.site("app/cli.py")).unwrap();
    up(&world, &[]).succeeds();
    assert!(world.app_works());
}

#[test]
fn a_wrong_hash_is_refused_from_a_warm_cache_too() {
    let (world, _index) = with_index();
    let text = lock(&world, &[]);
    world
        .torchup(&[
            "up",
            "--no-verify",
            "--lock",
            "pylock.toml",
            "--venv",
            "warm",
        ])
        .succeeds();
    let at = text.find("sha256 = \"").unwrap() + 10;
    world.write(
        "pylock.toml",
        format!("{}{}{}", &text[..at], "0".repeat(64), &text[at + 64..]),
    );
    up(&world, &["--lock", "pylock.toml"]).fails(3, "checksum-mismatch");
    assert!(!world.site("app").exists());
    world.write(
        "pylock.toml",
        format!("{}{}", &text[..at], &text[at + 64..]),
    );
    up(&world, &["--lock", "pylock.toml"])
        .fails(2, "bad-lock")
        .says("has no SHA-256");
}

fn host_file(arch: &str) -> String {
    format!(
        r#"{{"os": "linux", "arch": "{arch}", "driver": "570.1", "gpus": [{{"arch": "sm_90"}}]}}"#
    )
}

#[test]
fn a_lock_is_for_one_kind_of_machine() {
    let (mut world, index) = with_index();
    world.set("TORCHUP_TORCH_INDEX", format!("{}/torch", index.url));
    for (name, version) in [("torch", "2.13.0+cu126"), ("torchvision", "0.28.0+cu126")] {
        for arch in ["x86_64", "aarch64"] {
            let mut wheel = if name == "torch" {
                Wheel::torch(version, Some("12.6"))
            } else {
                Wheel::new(name, version)
            };
            wheel.tag = format!("py3-none-manylinux_2_28_{arch}");
            wheel.write(&world.path("torch/cu126"));
        }
    }
    world.add(Wheel::new("torchvision", "0.28.0"));
    world.add(Wheel::app("1.0").requires("torchvision"));
    world.profile(&format!("packages = ['app']\n{TORCH}"));
    world.write(
        "other.json",
        host_file(if cfg!(target_arch = "x86_64") {
            "aarch64"
        } else {
            "x86_64"
        }),
    );
    let text = lock(&world, &["--host", "other.json"]);
    assert!(
        text.contains("0.28.0+cu126") && !text.contains(std::env::consts::ARCH),
        "{text}"
    );
    world.gpu("NVIDIA H100", "9.0", "570.1");
    up(&world, &["--lock", "pylock.toml"]).fails(3, "wrong-platform");
    up(&world, &["--lock", "pylock.toml", "--host", "other.json"]).succeeds();

    world.write("same.json", host_file(std::env::consts::ARCH));
    lock(&world, &["--host", "same.json"]);
    world.gpu("NVIDIA B200", "10.0", "580.1");
    up(&world, &["--lock", "pylock.toml"])
        .fails(3, "wrong-platform")
        .says("not for sm_100");
    assert!(!world.venv.exists());
    world.gpu("NVIDIA H100", "9.0", "580.1");
    assert_eq!(
        up(&world, &["--lock", "pylock.toml"]).succeeds().json()["torch"]["build"],
        "cu126"
    );
}

fn set_extension_source(world: &World, source: &str) {
    world.profile(&format!(
        "{TORCH}[[extension]]\nname = 'tiny'\nsource = {source}"
    ));
}

#[test]
fn an_extensions_source_is_locked_too() {
    let (world, _index) = with_index();
    world.add(Wheel::torch("2.13.0", Some("13.0")));
    crate::support::copy_tree(&fixture("tiny_extension"), &world.path("tiny"));
    world.write(
        "tiny/pyproject.toml",
        "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']",
    );
    world
        .bash("cd tiny; git init -qb main; git add .; git -c user.name=a -c user.email=a@a.example commit -qm one")
        .succeeds();

    set_extension_source(&world, "{ git = 'tiny', rev = 'main' }");
    lock(&world, &[]);
    world
        .bash("cd tiny; echo broken >answer.cpp; git -c user.name=a -c user.email=a@a.example commit -qam two")
        .succeeds();
    up(&world, &["--lock", "pylock.toml"]).succeeds();
    assert_eq!(
        world.python("import tiny; print(tiny.ANSWER)").unwrap(),
        "7"
    );

    set_extension_source(&world, "{ path = 'tiny' }");
    lock(&world, &[]);
    world.write("tiny/answer.cpp", "edited");
    up(&world, &["--lock", "pylock.toml"])
        .fails(3, "checksum-mismatch")
        .says("since it was locked");

    set_extension_source(&world, "{ package = 'tiny' }");
    tar_gz(
        &fixture("tiny_extension"),
        "tiny-1.0",
        &world.path("wheels/tiny-1.0.tar.gz"),
    );
    lock(&world, &[]);
    tar_gz(
        &world.path("tiny"),
        "tiny-1.0",
        &world.path("wheels/tiny-1.0.tar.gz"),
    );
    up(&world, &["--lock", "pylock.toml"]).fails(3, "checksum-mismatch");
}

#[test]
fn bad_locks_and_bad_places_for_one() {
    let (world, _index) = with_index();
    world
        .torchup(&[
            "lock",
            "--json",
            "--profile",
            "profile.toml",
            "-o",
            "profile.toml",
        ])
        .fails(2, "bad-arguments");
    let text = lock(&world, &[]);
    for (bad, words) in [
        (text[..text.len() / 2].to_owned(), "pylock.toml"),
        (text.replace("format = 1", "format = 2"), "later torchup"),
        (
            text.replace("app-1.0-py3", "..%2Fapp-1.0-py3"),
            "not the name of a file",
        ),
        ("lock-version = '1.0'".into(), "no [tool.torchup]"),
    ] {
        world.write("pylock.toml", bad);
        up(&world, &["--lock", "pylock.toml"])
            .fails(2, "bad-lock")
            .says(words);
    }
    world.write(
        "pylock.toml",
        format!("\u{feff}{}", text.replace('\n', "\r\n")),
    );
    up(&world, &["--lock", "pylock.toml"])
        .succeeds()
        .says(&format!("Python 3.{}", tools::python().minor));
}
