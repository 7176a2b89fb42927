//! Credentials stay out of all that is stored, and nothing that is stored is masked.

use std::fs;

use crate::support::{Output, Server, TORCH, Wheel, World, copy_tree, fixture};

/// Every made-up credential holds this text, so that one search finds any of them.
const MARK: &str = "Private";

const SECRET_VARIABLES: [(&str, &str); 8] = [
    ("REDISCLI_AUTH", "Private-redis"),
    ("SMTP_PASS", "Private-smtp"),
    ("ODBC", "Server=db;Uid=me;Pwd=Private-odbc"),
    ("MIRROR", "http://me:a#b/Private@c@127.0.0.1:9/simple"),
    ("HEADER", "Authorization: Bearer Private-header"),
    ("HUB", "hf_Private4Private4Private"),
    ("LICENCE", "Private-marked"),
    ("DERIVED", "-xPrivate-marked"),
];

const ORDINARY_VARIABLES: [(&str, &str); 4] = [
    ("TOKENIZERS_PARALLELISM", "false"),
    ("MAX_TOKENS", "100000"),
    ("SINGLE_PASS", "true"),
    ("ENDPOINT", "http://127.0.0.1:9/a@b"),
];

/// Runs a command of words without spaces on the venv, from the wheelhouse alone.
fn offline(world: &World, command: &str) -> Output {
    world.bash(&format!(
        "torchup {command} --venv venv --offline --wheelhouse wheels"
    ))
}

fn job(world: &World, args: &str) -> Output {
    world.bash(&format!("torchup job --venv venv --nodes 1 {args}"))
}

fn read(world: &World, path: &str) -> String {
    fs::read_to_string(world.path(path)).unwrap()
}

#[track_caller]
fn assert_no_credential_in(world: &World, paths: &str) {
    let search = world.bash(&format!("grep -rlI {MARK} {paths}"));
    assert_eq!(search.exits(1).stdout, "");
}

#[test]
fn credentials_in_a_profile_are_stored_nowhere_and_each_command_says_so() {
    let world = World::new();
    world.add_app();
    let mut profile = "packages = ['app']\nsecrets = ['LICENCE']\n".to_owned();
    profile += "verify.command = [{ id = 'hub', run = ['true', '--password', 'Private-arg'] }]\n";
    for (name, value) in SECRET_VARIABLES.iter().chain(&ORDINARY_VARIABLES) {
        profile += &format!("env.{name} = '{value}'\n");
    }
    world.profile(&profile);

    let script = "--scheduler slurm -- true";
    for output in [
        world.up(),
        offline(&world, "lock -o pylock.toml"),
        offline(&world, "bundle -o b"),
        job(&world, &format!("{script} >job.sh")),
    ] {
        let output = output.succeeds().says("left out");
        assert!(!output.stderr.contains(MARK), "{}", output.stderr);
        for (name, _) in SECRET_VARIABLES {
            assert!(output.stderr.contains(name), "{name}: {}", output.stderr);
        }
    }
    world.torchup(&["verify", "--venv", "venv"]).succeeds();
    let stored = "venv/.torchup pylock.toml b/pylock.toml job.sh home/.cache/torchup";
    assert_no_credential_in(&world, stored);
    for (name, value) in ORDINARY_VARIABLES {
        assert!(read(&world, "pylock.toml").contains(&format!("{name} = \"{value}\"")));
        assert!(read(&world, "job.sh").contains(name));
    }

    assert!(!world.up().changes_nothing().stderr.contains("left out"));
    let run = world.bash("torchup run --venv venv -- printenv LICENCE");
    assert_eq!(run.succeeds().stdout, "Private-marked\n");
}

#[test]
fn a_password_that_breaks_its_url_is_still_masked() {
    let mut world = World::new();
    world.add_app();
    for password in ["Private/x", "Private#x", "12/Private", "a@Private"] {
        let index = format!("http://me:{password}@127.0.0.1:9/simple");
        world.set("UV_DEFAULT_INDEX", index);
        let output = world.up_online();
        assert_ne!(output.status, Some(0));
        assert!(!format!("{output:?}").contains(MARK), "{output:?}");
    }
    assert_no_credential_in(&world, "home/.cache/torchup");
}

#[test]
fn a_marked_variable_of_the_environment_is_masked_in_a_checks_output() {
    let mut world = World::new();
    world.set("LICENCE", "Private-marked");
    world.profile(
        "secrets = ['LICENCE']\nverify.command = [{ id = 'show', run = ['printenv', 'LICENCE'] }]",
    );
    let output = world.up_and(&[]).succeeds().says("****");
    assert!(!format!("{output:?}").contains(MARK), "{output:?}");
    assert_no_credential_in(&world, "home/.cache/torchup venv/.torchup");
}

#[test]
fn a_password_that_is_also_a_folders_name_changes_nothing_that_is_stored() {
    let mut world = World::new();
    let wheel = Wheel::new("direct", "1.0").write(&world.path("trainer"));
    world.add(Wheel::torch("2.13.0", Some("13.0")));
    copy_tree(&fixture("tiny_extension"), &world.path("trainer/tiny"));
    world.profile(&format!(
        "packages = ['direct @ file://{}']\n\
         env = {{ DB_PASSWORD = 'trainer', HF_HOME = '/home/trainer/hf' }}\n\
         extension = [{{ name = 'tiny', source = {{ path = 'trainer/tiny' }} }}]\n{TORCH}",
        wheel.display()
    ));
    world.up().succeeds();
    world.set("OTHER_PASSWORD", "direct");
    world.up().changes_nothing();

    offline(&world, "lock -o pylock.toml").succeeds();
    assert!(read(&world, "pylock.toml").contains("/home/trainer/hf"));
    world
        .bash("grep -rF '****' pylock.toml venv.freeze.txt venv/.torchup")
        .exits(1);
    world
        .bash("torchup up --lock pylock.toml --venv second --offline --no-verify; second/bin/python -c 'import direct, tiny'")
        .succeeds();
}

#[test]
fn a_package_behind_a_login_is_bundled_without_it() {
    let world = World::new();
    Wheel::new("direct", "1.0").write(&world.path("files"));
    let server = Server::new(&world.root, Some("me:Private-login"));
    let address = server.url.replace("://", "://me:Private-login@");
    world.profile(&format!(
        "packages = ['direct @ {address}/files/direct-1.0-py3-none-any.whl']"
    ));
    world
        .bash("UV_DEFAULT_INDEX=file://$PWD/wheels torchup bundle --profile profile.toml -o b")
        .succeeds()
        .says("the login in the address of direct");
    assert_no_credential_in(&world, "b/pylock.toml home/.cache/torchup");
}

#[test]
fn a_token_that_is_a_folder_of_the_index_is_not_locked() {
    let mut world = World::new();
    let token = "Private4Private4Private";
    Wheel::lib("1.0").write(&world.path("index").join(token));
    let server = Server::new(&world.root, None);
    world.set("INDEX_TOKEN", token);
    world.set("UV_DEFAULT_INDEX", format!("{}/index/{token}", server.url));
    world.profile("packages = ['lib']");
    let output = world.bash("torchup lock --json --profile profile.toml -o pylock.toml");
    output.fails(3, "bad-lock").says("/****/");
    assert!(!world.path("pylock.toml").exists());
}

#[test]
fn a_jobs_credentials_reach_its_command_but_not_its_script() {
    let mut world = World::with_app();
    world.set("HUB_TOKEN", "Private-hub");
    world.script("bin/scontrol", "echo NodeAddr=localhost");
    world.script("bin/srun", "shift; exec \"$@\"");
    world.script(
        "bin/sbatch",
        "cp \"$2\" submitted.sh; SLURM_JOB_ID=7 SLURM_JOB_NODELIST=a bash \"$2\" >ran.txt; echo 7",
    );
    let command = "-- echo \"--hub=$HUB_TOKEN\" --password 'Private arg' http://me:Private@db/x";
    job(&world, &format!("--submit {command}"))
        .succeeds()
        .says("the script has $HUB_TOKEN in its place");
    assert_eq!(
        read(&world, "ran.txt"),
        "--hub=Private-hub --password Private arg http://me:Private@db/x\n"
    );
    assert_no_credential_in(&world, "submitted.sh");

    let printed = job(&world, &format!("--json {command}")).says("export that variable");
    assert_eq!(printed.json()["script"], read(&world, "submitted.sh"));
    world
        .bash("SLURM_JOB_ID=7 bash submitted.sh")
        .exits(1)
        .says("export it");
    job(&world, "--scheduler pbs -- echo $HUB_TOKEN").says("#PBS -v HUB_TOKEN\n");
}

#[test]
fn a_bundled_source_has_neither_ignored_files_nor_what_its_links_lead_to() {
    let world = World::new();
    fs::create_dir(world.path("repo")).unwrap();
    copy_tree(&fixture("tiny_extension"), &world.path("repo/tiny"));
    world.add(Wheel::torch("2.13.0", Some("13.0")));
    world.profile(&format!(
        "{TORCH}[[extension]]\nname = 'tiny'\nsource = {{ path = 'repo/tiny' }}"
    ));
    world.write("outside/data", MARK);
    world
        .bash(&format!(
            "cd repo/tiny; mkdir runs vendor
            echo {MARK} | tee .env runs/model.pt vendor/local.key
            printf '.env\\nruns/\\n*.h\\n' >.gitignore; touch forced.h vendor/code.c
            git init -q vendor; echo '*.key' >vendor/.gitignore
            ln -s ../../outside data; ln -s .env settings; ln -s ../PKG-INFO vendor/inside"
        ))
        .succeeds();

    // The folder is first in no repository, then in one, and then in one that ignores it.
    for (change, has_forced_file) in [
        ("true", false),
        ("git init -q; git add -f tiny/forced.h", true),
        (
            "git rm -qf --cached tiny/forced.h; echo tiny >.gitignore",
            false,
        ),
    ] {
        world.bash(&format!("cd repo; {change}")).succeeds();
        offline(&world, "bundle --profile profile.toml -o b")
            .succeeds()
            .says("git ignores them: .env")
            .says("lead out of its source: data, settings");
        world
            .bash("rm -rf source; tar -xzf b/sources/tiny.tar.gz; test -f source/vendor/code.c; cmp source/vendor/inside source/PKG-INFO")
            .succeeds();
        assert_no_credential_in(&world, "source");
        assert_eq!(world.path("source/forced.h").exists(), has_forced_file);
    }
    world
        .bash("torchup up --bundle b --venv venv --no-verify; python -c 'import tiny'")
        .succeeds();
}

#[test]
fn a_token_that_is_a_folder_of_a_packages_address_is_not_stored() {
    let mut world = World::new();
    let token = format!("{MARK}0123456789abcdef");
    Wheel::lib("1.0").write(&world.path(&token));
    let server = world.serve_wheels(None);
    world.set("STORE_TOKEN", &token);
    world.profile(&format!(
        "packages = [\"lib @ {}/{token}/lib-1.0-py3-none-any.whl\"]",
        server.url
    ));
    world.up_online().succeeds();
    world.up_online().changes_nothing();
    std::fs::remove_file(world.site("lib/core.py")).unwrap();
    world.up_online().succeeds();
    assert_no_credential_in(&world, "venv/.torchup/*.json venv.freeze.txt");
}

#[test]
fn a_short_secret_in_an_address_is_not_stored_and_rollback_asks_for_it() {
    let mut world = World::with_app();
    let code = format!("{MARK}-55");
    Wheel::new("extra", "1.0").write(&world.path(&code));
    let server = world.serve_wheels(None);
    world.set("LICENCE", &code);
    world.profile("secrets = [\"LICENCE\"]\npackages = [\"app==1.0\"]\n");
    let change = |args: &[&str]| {
        world
            .torchup(&[args, &["--venv", "venv"]].concat())
            .succeeds()
    };

    change(&[
        "add",
        &format!("extra @ {}/{code}/extra-1.0-py3-none-any.whl", server.url),
    ]);
    assert_no_credential_in(&world, "venv/.torchup/*.json venv.freeze.txt");
    change(&["remove", "extra"]);
    change(&["rollback"]).says("the address of extra");
}
