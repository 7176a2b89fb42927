//! `torchup up PROJECT`: from a project's own files to its venv, and keeping the two in step.

use std::fs;

use crate::support::{Output, Server, Wheel, World, tools};

fn served() -> (World, Server) {
    let mut world = World::for_project();
    for version in ["1.0", "2.0"] {
        world.add(Wheel::app(version));
        world.add(Wheel::lib(version));
        world.add(Wheel::new("other", version));
    }
    let server = world.serve_wheels(None);
    (world, server)
}

#[test]
fn a_clone_gets_a_venv_that_is_found_from_inside_and_unseen_by_git() {
    let (world, server) = served();
    world.package(
        "repo",
        "mine",
        "'app==1.0'",
        "optional-dependencies = { more = ['other'] }",
    );
    world.bash("cd repo; git init -q; git add .; git -c user.name=a -c user.email=a@a.example commit -qm a").succeeds();
    world
        .in_repo(&["up", "--dry-run"])
        .succeeds()
        .says("`torchup up .`")
        .says("venvs/train");

    let first = world
        .in_repo(&["up", ".", "--extra", "more"])
        .succeeds()
        .says("from pyproject.toml with extra more");
    assert_eq!(
        first.json()["project"]["file"],
        world.path("repo/pyproject.toml").to_str().unwrap()
    );
    assert_eq!(
        world.project_freeze(),
        "app==1.0, lib==2.0, -e repo, other==2.0"
    );
    assert_eq!(world.bash("cd repo; git status --porcelain").stdout, "");

    world.write("repo/src/mine.py", "ANSWER = 22\n");
    let mut run = world.command_in(
        "repo/src",
        &[
            "run",
            "--",
            "python",
            "-Ic",
            "import mine; print(mine.ANSWER)",
        ],
    );
    assert_eq!(Output::capture(&mut run).succeeds().stdout, "22\n");
    Output::capture(&mut world.command_in("repo/src", &["doctor"])).succeeds();

    // With no uv and no index, any resolving would fail.
    drop(server);
    fs::remove_file(world.path("bin/uv")).unwrap();
    world
        .in_repo(&["up", ".", "--extra", "more"])
        .changes_nothing();
    world
        .in_repo(&["up"])
        .changes_nothing()
        .says("as last time");

    let mut elsewhere = world.command_in("home", &["history"]);
    Output::capture(&mut elsewhere).exits(3);
    Output::capture(elsewhere.env("TORCHUP_VENV", &world.venv)).succeeds();
}

#[test]
fn a_change_to_any_of_the_files_is_noticed() {
    let (world, _server) = served();
    world.write(
        "repo/requirements.txt",
        "-r more.txt\n-c limits.txt\n-e ./inner",
    );
    world.write("repo/more.txt", "app");
    world.write("repo/limits.txt", "");
    world.package("repo/inner", "inner", "", "");
    world.in_repo(&["up", "."]).succeeds();

    world.write("repo/limits.txt", "lib<2");
    world.in_repo(&["up", "--check"]).exits(1);
    assert_eq!(world.in_repo(&["up"]).succeeds().changes(), ["lib 2.0 1.0"]);
    world.pip(&["install", "lib==2.0"]);
    assert_eq!(world.in_repo(&["up"]).succeeds().changes(), ["lib 2.0 1.0"]);
    world.package("repo/inner", "inner", "'other'", "");
    assert_eq!(world.in_repo(&["up"]).succeeds().changes(), ["other - 2.0"]);
    world.write("repo/requirements.txt", "-r more.txt");
    world.in_repo(&["up"]).succeeds();
    assert_eq!(world.project_freeze(), "app==2.0, lib==1.0");
}

#[test]
fn sources_workspaces_and_overrides_hold() {
    let (world, server) = served();
    Wheel::new("private", "1.0").write(&world.path("second"));
    world.add(Wheel::new("private", "9.0"));
    world.package("repo/members/part", "part", "'lib>=2'", "");
    let settings = format!(
        "[tool.uv]\noverride-dependencies = ['lib==1.0']\nworkspace.members = ['members/*']\n\
         sources = {{ part = {{ workspace = true }}, private = {{ index = 'second' }} }}\n\
         index = [{{ name = 'second', url = '{}/second', explicit = true }}]",
        server.url
    );
    world.package("repo", "mine", "'part', 'private'", &settings);
    // uv would not find the settings by itself from here.
    world.torchup(&["up", "repo", "--no-verify"]).succeeds();
    assert_eq!(
        world.project_freeze(),
        "lib==1.0, -e repo, -e repo/members/part, private==1.0"
    );
    world.in_repo(&["up"]).changes_nothing();

    fs::remove_file(world.site("private/__init__.py")).unwrap();
    world
        .in_repo(&["up"])
        .succeeds()
        .says("restored private 1.0");
}

fn uv_lock(versions: &[(&str, &str)]) -> String {
    let mut text = "version = 1\n".to_owned();
    for (name, version) in versions {
        text += &format!(
            "[[package]]\nname = '{name}'\nversion = '{version}'\nsource = {{ registry = 'https://a.example' }}\n"
        );
    }
    text
}

#[test]
fn the_versions_of_a_uv_lock_are_kept_as_far_as_they_fit() {
    let (world, _server) = served();
    world.add(Wheel::new("eager", "1.0").requires("lib>=2"));
    world.write(
        "repo/pyproject.toml",
        "[project]\nname = 'mine'\ndependencies = ['app', 'other']",
    );
    world.write(
        "repo/uv.lock",
        uv_lock(&[("app", "1.0"), ("lib", "1.0"), ("other", "2.0")]),
    );
    world.in_repo(&["up", "."]).succeeds();
    assert_eq!(world.project_freeze(), "app==1.0, lib==1.0, other==2.0");

    world.write(
        "repo/uv.lock",
        uv_lock(&[("app", "1.0"), ("lib", "1.0"), ("other", "1.0")]),
    );
    assert_eq!(
        world.in_repo(&["up"]).succeeds().changes(),
        ["other 2.0 1.0"]
    );
    world.pip(&["install", "app==2.0"]);
    assert_eq!(world.in_repo(&["up"]).succeeds().changes(), ["app 2.0 1.0"]);

    world
        .in_repo(&["add", "eager"])
        .succeeds()
        .says("differs from uv.lock");
    assert_eq!(
        world.project_freeze(),
        "app==1.0, eager==1.0, lib==2.0, other==1.0"
    );
    world.in_repo(&["up"]).changes_nothing();
}

#[test]
fn add_and_remove_edit_the_projects_files_and_a_rollback_restores_them() {
    let (world, _server) = served();
    let utf16: Vec<u8> = "\u{feff}-r more.txt\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let main = world.write("repo/requirements.txt", &utf16);
    world.write("repo/more.txt", "app==1.0  # ours\n");
    world.in_repo(&["up", "."]).succeeds();

    world
        .in_repo(&["add", "absent"])
        .fails(3, "package-not-found");
    assert_eq!(fs::read(&main).unwrap(), utf16);
    world.in_repo(&["add", "other", "app==2.0"]).succeeds();
    let added: Vec<u8> = "other\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(fs::read(&main).unwrap(), [utf16.clone(), added].concat());
    assert_eq!(world.read("repo/more.txt"), "app==2.0  # ours\n");
    world.in_repo(&["remove", "app"]).succeeds();
    assert_eq!(world.project_freeze(), "other==2.0");

    world.in_repo(&["rollback", "1"]).succeeds();
    assert_eq!(fs::read(&main).unwrap(), utf16);
    assert_eq!(world.read("repo/more.txt"), "app==1.0  # ours\n");
    world.in_repo(&["up"]).changes_nothing();
}

#[test]
fn a_hash_that_does_not_match_stops_the_install() {
    let (world, _server) = served();
    world.write(
        "repo/requirements.txt",
        format!("other==1.0 --hash=sha256:{}", "0".repeat(64)),
    );
    world.in_repo(&["up", "."]).exits(3).says("ash mismatch");
    assert!(!world.site("other").exists());
    Output::capture(&mut world.command_in("repo", &["lock", ".", "--json"]))
        .fails(3, "checksum-mismatch");
    world
        .in_repo(&["add", "lib"])
        .fails(2, "bad-project")
        .says("has hashes");
}

#[test]
fn a_conda_package_that_the_index_lacks_is_left_out_and_named() {
    let (world, _server) = served();
    world.write(
        "repo/environment.yml",
        "dependencies:\n  - ffmpeg\n  - site-tool=3\n  - app=1.7\n  - pip:\n    - other\n",
    );
    world.in_repo(&["up", ".", "--offline"]).exits(3);
    let output = Output::capture(&mut world.command_in("repo", &["up", "."]));
    output
        .succeeds()
        .says("ffmpeg")
        .says("site-tool is left out")
        .says("no app==1.7.*");
    assert_eq!(world.project_freeze(), "app==2.0, lib==2.0, other==2.0");
    world.in_repo(&["up"]).changes_nothing();
}

#[test]
fn a_pinned_python_that_cannot_be_had_gives_way() {
    let (world, _server) = served();
    world.write("repo/requirements.txt", "other");
    let absent = if tools::python().minor == 9 {
        "3.10"
    } else {
        "3.9"
    };
    world.write("repo/.python-version", absent);
    world.in_repo(&["up", "."]).succeeds().says(&format!(
        "Python {absent} from .python-version cannot be had"
    ));
    world.in_repo(&["up"]).changes_nothing();
}

#[test]
fn bad_input_is_refused_before_anything_is_made() {
    let world = World::for_project();
    world
        .in_repo(&["up", "."])
        .fails(2, "bad-project")
        .says("requirements.txt");
    world.write("repo/requirements.txt", "-e ./submodule");
    world
        .in_repo(&["up", "--profile", "requirements.txt"])
        .fails(2, "bad-profile")
        .says("torchup up requirements.txt");
    world
        .in_repo(&["up", ".", "--extra", "a"])
        .fails(2, "bad-arguments");
    world
        .in_repo(&["up", "."])
        .fails(3, "no-source")
        .says("git submodule");
    assert!(!world.venv.exists());
}

#[test]
fn a_profile_in_the_folder_comes_first_and_can_name_folders() {
    let (world, _server) = served();
    world.package("repo", "mine", "'lib'", "");
    world.package("repo/plain", "plain", "", "");
    world.write("repo/torchup.toml", "packages = ['-e .', './plain']");
    world
        .in_repo(&["up", "."])
        .succeeds()
        .says("Reading torchup.toml, not pyproject.toml");
    assert_eq!(
        world.project_freeze(),
        "lib==2.0, -e repo, plain @ repo/plain"
    );
    world.in_repo(&["up"]).changes_nothing();
}

#[test]
fn a_warm_cache_serves_a_uv_lock_but_never_decides_a_version() {
    let (world, server) = served();
    world.write(
        "repo/pyproject.toml",
        "[project]\nname = 'mine'\ndependencies = ['app', 'torch']",
    );
    world.add(Wheel::torch("2.13.0", Some("13.0")));
    let locked = [("app", "1.0"), ("torch", "2.13.0"), ("lib", "1.0")];
    let build_anew = |versions: &[(&str, &str)]| {
        world.write("repo/uv.lock", uv_lock(versions));
        let _ = fs::remove_dir_all(&world.venv);
        world.in_repo(&["up", "."]).succeeds();
    };
    build_anew(&locked);
    let requests = server.requests().len();
    build_anew(&locked);
    assert_eq!(server.requests().len(), requests);
    build_anew(&locked[..2]);
    assert_eq!(world.project_freeze(), "app==1.0, lib==2.0, torch==2.13.0");
}

#[test]
fn edits_leave_the_lines_of_other_platforms() {
    let (world, _server) = served();
    let theirs = "other==1.0; sys_platform == 'win32'\nlib==1.0; sys_platform == 'win32'\n";
    world.write(
        "repo/requirements.txt",
        format!("{theirs}other==1.0; os_name == 'posix'\n"),
    );
    world.in_repo(&["up", "."]).succeeds();
    world.in_repo(&["upgrade", "other"]).succeeds();
    world.in_repo(&["add", "lib"]).succeeds();
    assert_eq!(
        world.read("repo/requirements.txt"),
        format!("{theirs}other==2.0; os_name == 'posix'\nlib\n")
    );
}

#[test]
fn a_change_deep_in_a_workspace_is_noticed() {
    let (world, _server) = served();
    let settings = "[tool.uv]\nworkspace.members = ['a', 'b']\nsources = { a.workspace = true, b.workspace = true }";
    world.package("repo", "mine", "'a'", settings);
    world.package("repo/a", "a", "'b'", "");
    world.package("repo/b", "b", "'lib'", "");
    world.in_repo(&["up", "."]).succeeds();
    world.package("repo/b", "b", "'lib<2'", "");
    assert_eq!(world.in_repo(&["up"]).succeeds().changes(), ["lib 2.0 1.0"]);
}

#[test]
fn a_copy_of_a_project_never_touches_the_original() {
    let (world, _server) = served();
    world.package("repo", "mine", "'lib'", "");
    world.in_repo(&["up", "."]).succeeds();
    world.in_repo(&["add", "other"]).succeeds();
    let original = world.read("repo/pyproject.toml");
    world.bash("cp -a repo copy").succeeds();

    let in_copy = |args: &[&str]| Output::capture(&mut world.command_in("copy", args));
    in_copy(&["rollback", "--json"]).fails(2, "no-generation");
    in_copy(&["remove", "other", "--no-verify"]).succeeds();
    in_copy(&[
        "run",
        "--",
        "python",
        "-Ic",
        "import mine; print(mine.__file__)",
    ])
    .says("copy/src");
    assert_eq!(world.read("repo/pyproject.toml"), original);
    assert!(!world.read("copy/pyproject.toml").contains("other"));
}

#[test]
fn a_token_in_an_address_reaches_no_file() {
    let (mut world, server) = served();
    Wheel::new("private", "1.0").write(&world.path("s3cr3tvalue99"));
    world.set("SITE", "s3cr3tvalue99");
    world.write(
        "repo/requirements.txt",
        format!("--extra-index-url {}/${{SITE}}\nprivate", server.url),
    );
    world.in_repo(&["up", "."]).succeeds();
    Output::capture(&mut world.command_in("repo", &["lock", ".", "--json"])).fails(3, "bad-lock");
    world
        .run("grep", &["-r", "s3cr3t", "repo", "home/.cache/torchup"])
        .exits(1);
}

#[test]
fn a_backport_that_python_itself_hides_passes_the_checks() {
    let (world, _server) = served();
    world.add(Wheel::new("argparse", "1.4"));
    world.write("repo/requirements.txt", "argparse");
    let output = Output::capture(&mut world.command_in("repo", &["up", ".", "--json"])).succeeds();
    assert_eq!(output.ids("checks", "pass"), ["libraries"]);
}
