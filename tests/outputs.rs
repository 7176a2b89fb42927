//! An output replaces or deletes only what torchup itself wrote there before.

use std::fs;

use crate::support::{Output, Wheel, World, fixture, snapshot};

const EXPORT: &str = "--json --profile profile.toml --offline --wheelhouse wheels -o";

fn world() -> World {
    let world = World::new();
    world.add_app();
    // With this in the wheelhouse, a bundle need not hold the real uv, which is large.
    world.add(Wheel::new("uv", "0.12.0"));
    world
}

fn lock(world: &World, output: &str) -> Output {
    world.bash(&format!("torchup lock {EXPORT} {output}"))
}

fn bundle(world: &World, output: &str) -> Output {
    world.bash(&format!("torchup bundle {EXPORT} {output}"))
}

fn page(world: &World, output: &str) -> Output {
    let record = fixture("formats/bench-1.json");
    let record = record.display();
    world.bash(&format!("torchup compare --json {record} --html {output}"))
}

fn read(world: &World, path: &str) -> String {
    fs::read_to_string(world.path(path)).unwrap()
}

#[test]
fn a_file_of_another_kind_is_refused() {
    let world = world();
    world.write("mine/latin.txt", b"d\xe9j\xe0 vu");
    world.write(
        "mine/other.toml",
        "lock-version = \"1.0\"\ncreated-by = \"uv\"\n",
    );
    world.write("mine/page.html", "<!doctype html><title>Mine</title>");
    world.write("mine/web/bundle.json", "{\"files\": []}");
    world.write("mine/next.tar.parts/part-1", "mine");
    world
        .bash("cd mine; tar -cf data.tar web; ln -s data.tar link.tar; ln -s loop loop; python3 -c 'import os; os.mkfifo(\"pipe\")'")
        .succeeds();
    let before = snapshot(&world.path("mine"));

    let files = [
        "latin.txt",
        "other.toml",
        "page.html",
        "data.tar",
        "link.tar",
    ];
    for name in files.into_iter().chain(["web", "loop", "pipe"]) {
        for command in [lock, page, bundle] {
            command(&world, &format!("mine/{name}")).fails(2, "bad-arguments");
        }
    }
    bundle(&world, "mine/next.tar").fails(2, "bad-arguments");
    assert_eq!(snapshot(&world.path("mine")), before);
}

#[test]
fn a_lock_or_a_page_is_replaced_through_its_link_and_saved_once_edited() {
    for command in [lock, page] {
        let world = world();
        world.bash("mkdir store; ln -s store/out link").succeeds();
        command(&world, "link").succeeds();
        world.bash("chmod 600 store/out").succeeds();
        command(&world, "link").succeeds();
        let listing = world
            .bash("test -L link; ls store; ls -l store/out")
            .succeeds();
        assert!(listing.stdout.starts_with("out\n-rw-------"), "{listing:?}");

        let written = read(&world, "store/out");
        let edited = format!("# my note\n{written}");
        for saved in ["store/out.saved", "store/out.saved-2"] {
            world.write("store/out", &edited);
            command(&world, "link").succeeds().says(saved);
            assert_eq!(read(&world, saved), edited);
            assert_eq!(read(&world, "link"), written);
        }
    }
}

#[test]
fn a_new_bundle_deletes_its_own_old_files_and_saves_the_users() {
    let world = world();
    bundle(&world, "b").succeeds();
    world.write("b/wheels/mine-1.0-py3-none-any.whl", "my wheel");
    world.write("b/README", "my notes");
    world.bash("echo '# my note' >>b/pylock.toml").succeeds();
    world.profile("packages = ['lib']");
    bundle(&world, "b").succeeds().says("saved/wheels/mine-1.0");

    let saved = world.bash("cd b/saved; ls . wheels").stdout;
    assert_eq!(
        saved,
        ".:\npylock.toml\nwheels\n\nwheels:\nmine-1.0-py3-none-any.whl\n"
    );
    assert_eq!(read(&world, "b/README"), "my notes");
    assert!(!world.path("b/wheels/app-1.0-py3-none-any.whl").exists());
    world
        .bash("torchup up --bundle b --venv venv --no-verify")
        .succeeds();

    world
        .bash("rm -r b/wheels; ln -s ../wheels b/wheels")
        .succeeds();
    let before = snapshot(&world.path("wheels"));
    bundle(&world, "b").fails(2, "bad-arguments");
    assert_eq!(snapshot(&world.path("wheels")), before);
}

#[test]
fn an_archive_is_replaced_unless_it_was_added_to() {
    let world = world();
    bundle(&world, "b.tar").succeeds();
    assert!(!world.path("b.tar.parts").exists());

    // This is what a run leaves that was cut off while packing, with a file of the user's.
    world
        .bash("mkdir b.tar.parts; tar -C b.tar.parts -xf b.tar; echo mine >b.tar.parts/notes")
        .succeeds();
    bundle(&world, "b.tar").succeeds();
    assert!(!world.path("b.tar.saved").exists());

    world.bash("tar -rf b.tar profile.toml").succeeds();
    bundle(&world, "b.tar").succeeds().says("b.tar.saved");
    world.bash("tar -tf b.tar.saved").says("profile.toml");
    assert_eq!(read(&world, "b.tar.parts/notes"), "mine\n");
}

#[test]
fn a_record_is_not_appended_to_a_file_that_it_would_ruin() {
    let world = World::with_app();
    for (name, contents) in [("lab.ipynb", "{}"), ("model", "PK\0\0")] {
        world.write(name, contents);
        world
            .torchup(&["verify", "--json", "--venv", "venv", "--record", name])
            .fails(2, "bad-arguments");
        assert_eq!(read(&world, name), contents);
    }
}
