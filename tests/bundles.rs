//! `bundle`, and `up --bundle`.

use std::fs;

use crate::support::{Output, Server, TORCH, TORCHUP, Wheel, World, copy_tree, fixture, tar_gz};

/// Makes the machine that packs a bundle. Its profile has torch, a package, and an extension that needs one
/// package to build and another to run.
pub(crate) fn maker() -> (World, Server) {
    let mut world = World::new();
    world.add_app();
    for wheel in [
        Wheel::torch("2.13.0", Some("13.0")),
        Wheel::new("tool", "1.0"),
        Wheel::new("helper", "1.0"),
    ] {
        world.add(wheel);
    }
    copy_tree(&fixture("tiny_extension"), &world.path("tiny"));
    world.write(
        "tiny/pyproject.toml",
        "[build-system]\nrequires = ['tool']\nbuild-backend = 'backend'\nbackend-path = ['.']",
    );
    world
        .bash("echo 'import tool' >>tiny/backend.py; echo 'Requires-Dist: helper' >>tiny/PKG-INFO")
        .succeeds();
    world.profile(&format!(
        "packages = ['app']\n{TORCH}[[extension]]\nname = 'tiny'\nsource = {{ path = 'tiny' }}"
    ));
    let index = world.serve_wheels(Some("ada:hunter22"));
    (world, index)
}

fn bundle(world: &World, args: &[&str]) -> Output {
    world.torchup(
        &[
            &["bundle", "--json", "--profile", "profile.toml", "-o"],
            args,
        ]
        .concat(),
    )
}

fn up(world: &World, bundle: &str) -> Output {
    world.torchup(&[
        "up",
        "--json",
        "--no-verify",
        "--venv",
        "venv",
        "--bundle",
        bundle,
    ])
}

#[test]
fn a_bundle_installs_and_repairs_with_no_index_no_uv_and_no_cache() {
    install_and_repair_from_a_bundle("");
}

#[test]
#[ignore = "needs user namespaces"]
fn a_bundle_installs_and_repairs_with_no_network_no_uv_and_no_cache() {
    install_and_repair_from_a_bundle("unshare -rn");
}

/// `isolate` is a command that goes before each run of torchup on the target machine.
fn install_and_repair_from_a_bundle(isolate: &str) {
    let target = World::new();
    {
        let (maker, _index) = maker();
        let needs = bundle(&maker, &["train.tar"]).succeeds().json()["needs"].to_string();
        assert!(
            needs.contains("with its headers") && needs.contains("C++ compiler"),
            "{needs}"
        );
        fs::rename(maker.path("train.tar"), target.path("train.tar")).unwrap();
    }
    fs::remove_file(target.path("bin/uv")).unwrap();
    target
        .bash(&format!(
            "{isolate} {TORCHUP} up --no-verify --venv venv --bundle train.tar"
        ))
        .succeeds();
    assert!(target.app_works() && target.python("import tiny, helper").is_some());
    assert!(!target.freeze().contains("tool"));

    fs::remove_file(target.site("lib/core.py")).unwrap();
    target.bash(&format!("rm -r home/.cache/uv; mkdir b; tar -C b -xf train.tar; {isolate} b/torchup up --no-verify --venv venv --bundle b")).succeeds();
    assert!(target.app_works());
    target
        .bash("! grep -r hunter22 b/bundle.json b/pylock.toml venv/.torchup")
        .succeeds();
}

#[test]
fn a_bundle_for_another_processor_has_its_wheels_and_says_what_it_lacks() {
    let (world, _index) = maker();
    let other = if cfg!(target_arch = "x86_64") {
        "aarch64"
    } else {
        "x86_64"
    };
    fs::remove_file(world.path("wheels/lib-1.0-py3-none-any.whl")).unwrap();
    for (name, version) in [("lib", "1.0"), ("uv", "0.12.0")] {
        for arch in ["x86_64", "aarch64"] {
            let mut wheel = Wheel::new(name, version);
            wheel.tag = format!("py3-none-manylinux_2_28_{arch}");
            world.add(wheel);
        }
    }
    world.write(
        "host.json",
        format!(r#"{{"os": "linux", "arch": "{other}", "driver": "580.1", "gpus": [{{"arch": "sm_90"}}]}}"#),
    );
    let needs = bundle(&world, &["b", "--host", "host.json"])
        .succeeds()
        .json()["needs"]
        .to_string();
    for need in [
        &format!("torchup for linux {other}"),
        "glibc 2.28",
        "NVIDIA driver 580",
    ] {
        assert!(needs.contains(need), "{needs}");
    }
    let wheels = world.bash("ls b/wheels").stdout;
    assert!(
        wheels.matches(other).count() == 2 && !wheels.contains(std::env::consts::ARCH),
        "{wheels}"
    );
    up(&world, "b").fails(3, "wrong-platform");
}

#[test]
fn an_interrupted_bundle_is_refused_and_then_finished() {
    let (world, index) = maker();
    let lib = world.path("wheels/lib-1.0-py3-none-any.whl");
    bundle(&world, &["b"]).succeeds();
    let whole = fs::read(&lib).unwrap();
    world
        .bash(
            "cd b; mv bundle.json .unfinished; rm wheels/lib-* wheels/tool-*; touch wheels/stale-0.1-py3-none-any.whl",
        )
        .succeeds();
    world.write("b/wheels/lib-1.0-py3-none-any.whl.part", &whole[..1001]);
    world.write("b/wheels/tool-1.0-py3-none-any.whl.part", "not its start");
    up(&world, "b").fails(2, "bad-bundle").says("incomplete");
    let before = index.requests().len();
    bundle(&world, &["b"]).succeeds();
    assert!(
        index.requests()[before..]
            .iter()
            .any(|request| request.ends_with("lib-1.0-py3-none-any.whl bytes=1000-"))
    );
    up(&world, "b").succeeds();
    bundle(&world, &["wheels"])
        .fails(2, "bad-arguments")
        .says("nothing was touched");
}

#[test]
fn a_damaged_or_escaping_bundle_is_refused_before_the_venv_is_touched() {
    let (world, _index) = maker();
    bundle(&world, &["sound"]).succeeds();
    world.write("outside", "");
    for (damage, words) in [
        ("rm wheels/app-*", "is missing"),
        ("truncate -s 9 sources/*", "has 9 bytes"),
        ("sed -i s/app/ppa/ pylock.toml", "another hash"),
        (
            "sed -i 's,\"torchup\",\"../outside\",' bundle.json",
            "points outside",
        ),
        (
            "mv sources ../moved; ln -s ../moved sources",
            "points outside",
        ),
        ("touch wheels/tool-9.0-py3-none-any.whl", "does not list"),
        ("truncate -s 50 bundle.json", "garbled"),
    ] {
        world
            .bash(&format!("rm -rf b; cp -r sound b; cd b; {damage}"))
            .succeeds();
        up(&world, "b").fails(2, "bad-bundle").says(words);
    }
    world
        .bash("cd sound; tar -Pcf ../up.tar bundle.json ../outside; tar -cf - wheels | head -c 3000 >../cut.tar")
        .succeeds();
    up(&world, "up.tar")
        .fails(2, "bad-bundle")
        .says("points outside");
    up(&world, "cut.tar").fails(2, "bad-bundle");
    up(&world, "profile.toml").fails(2, "bad-bundle");
    assert!(!world.venv.exists());
    world.bash("rm sound/torchup sound/wheels/uv-*; python3 -c \"import json; m = json.load(open('sound/bundle.json')); \
        m['files'] = [f for f in m['files'] if not f['path'].startswith(('torchup', 'wheels/uv-'))]; json.dump(m, open('sound/bundle.json', 'w'))\"").succeeds();
    tar_gz(&world.path("sound"), "my bundle", &world.path("own.tar.gz"));
    up(&world, "own.tar.gz").succeeds();
}

#[test]
fn the_uv_in_a_bundle_is_a_wheel_that_installs() {
    let world = World::with_app();
    bundle(&world, &["b", "--offline", "--wheelhouse", "wheels"]).succeeds();
    bundle(&world, &["second", "--offline", "--wheelhouse", "b/wheels"]).succeeds();
    world
        .bash("uv pip install --python venv --no-index --find-links b/wheels uv; venv/bin/uv --version")
        .succeeds();
    assert_eq!(world.up().succeeds().kinds("damage"), [""; 0]);
}

#[test]
fn an_archive_that_would_not_fit_the_disk_is_refused_before_it_is_unpacked() {
    let world = World::new();
    let mut header = tar::Header::new_gnu();
    header.set_path("wheels/huge.whl").unwrap();
    header.set_size(1 << 60);
    header.set_cksum();
    world.write("plain/huge.tar", header.as_bytes());
    world
        .bash("cp plain/huge.tar .; python3 -m gzip huge.tar")
        .succeeds();
    for archive in ["plain/huge.tar", "huge.tar.gz"] {
        up(&world, archive).fails(3, "disk-full").says("is free");
    }
    assert!(!world.path("home/.cache/torchup/tmp").exists());
}
