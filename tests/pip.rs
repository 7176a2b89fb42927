//! pip, uv and Jupyter act on the venv.

use std::fs;

use crate::support::{Wheel, World};

const FROM_WHEELS: &str = "--no-index --find-links wheels";

#[test]
fn every_way_to_call_pip_installs_into_the_venv() {
    let world = World::with_app();
    world.script("bin/pip", "echo this is the pip of another Python; exit 1");
    for (name, command) in [
        ("one", "torchup run --venv venv -- pip install"),
        ("two", "torchup run --venv venv -- python -m pip install"),
        ("three", ". venv/bin/activate; pip3 install"),
        ("four", ". venv/bin/activate; venv/bin/uv pip install"),
    ] {
        world.add(Wheel::new(name, "1.0"));
        world
            .bash(&format!("{command} {FROM_WHEELS} {name}"))
            .succeeds();
        assert!(world.site(name).is_dir(), "{command}");
    }
    world.bash("pip uninstall -y one").succeeds();
    assert!(!world.site("one").exists());
    assert_eq!(
        world.up().succeeds().json()["damage"],
        serde_json::json!([])
    );
    assert!(!world.freeze().contains("pip"));
}

#[test]
fn a_real_pip_takes_the_place_of_the_stand_in() {
    let world = World::with_app();
    let entry_points = "[console_scripts]\npip = pip:main\n";
    let pip = Wheel::new("pip", "99.0")
        .file("pip/__init__.py", "def main(): print('real')")
        .file("pip-99.0.dist-info/entry_points.txt", entry_points);
    world.add(pip);
    assert!(world.change(&["add", "pip"]).succeeds().json()["saved"].is_null());
    assert_eq!(world.stdout_of("bin/pip", &[]).unwrap(), "real");
    world.change(&["remove", "pip"]).succeeds();
    assert!(
        world
            .stdout_of("bin/pip", &["list"])
            .unwrap()
            .contains("app")
    );
}

#[test]
fn kernel_adds_ipykernel_and_replaces_only_its_own_file() {
    let world = World::with_app();
    world.add(Wheel::new("ipykernel", "1.0"));
    let kernel = ["kernel", "--name", "Mine"];
    let output = world.change(&kernel).succeeds();
    let file = output.json()["file"].as_str().unwrap().to_owned();
    assert!(file.ends_with("kernels/mine/kernel.json"), "{file}");
    let spec: serde_json::Value = serde_json::from_str(&world.read(&file)).unwrap();
    assert_eq!(
        spec["argv"][0],
        world.venv.join("bin/python").to_str().unwrap()
    );
    assert!(world.read("profile.toml").contains("ipykernel"));

    let edited = world.read(&file).replace("Python (", "Mine (");
    world.write(&file, &edited);
    world.change(&kernel).succeeds();
    assert_eq!(world.read(format!("{file}.saved")), edited);

    fs::write(&file, "{}").unwrap();
    world.change(&kernel).fails(2, "bad-arguments");
    world
        .change(&["kernel", "--name", "../escape"])
        .fails(2, "bad-arguments");
    assert_eq!(world.read(&file), "{}");
}

/// Runs `%pip install` in the kernel, through Jupyter's own client.
const NOTEBOOK: &str = r#"
from jupyter_client.manager import start_new_kernel
manager, client = start_new_kernel(kernel_name="torchup-train")
client.execute_interactive("%pip install --no-index --find-links wheels extra", timeout=120)
client.execute_interactive("import extra; print('imported', extra.__file__)", timeout=60)
manager.shutdown_kernel(now=True)
"#;

#[test]
#[ignore = "needs the real index"]
fn a_notebooks_pip_installs_into_the_venv() {
    let world = World::new();
    world.add(Wheel::new("extra", "1.0"));
    world.profile("packages = []");
    let run = |args: &[&str]| {
        let mut command = crate::real_torch::torchup(&world, args);
        command.env("JUPYTER_DATA_DIR", world.path("jupyter"));
        command.env("IPYTHONDIR", world.path("ipython"));
        crate::support::Output::capture(&mut command).succeeds()
    };
    run(&["up", "--profile", "profile.toml", "--venv", "train"]);
    run(&["kernel", "--venv", "train"]);
    run(&["run", "--venv", "train", "--", "python", "-c", NOTEBOOK])
        .says(&format!("imported {}", world.path("train").display()));
}
