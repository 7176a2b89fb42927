//! Package indexes: the user's settings, credentials, and one that does not answer.

use std::net::{Shutdown, TcpListener, TcpStream};

use crate::support::{Server, Wheel, World, closed_port};

#[test]
fn a_refusing_index_fails_with_the_cause_and_a_log() {
    let world = World::new();
    world.add_app();
    let output = world
        .up_online()
        .fails(3, "index-unreachable")
        .says("Connection refused");
    assert_eq!(output.ids("steps", "failed"), ["packages"]);
    let log = output.json()["error"]["log"].as_str().unwrap().to_owned();
    assert!(
        output.stderr.contains(&log)
            && std::fs::read_to_string(log)
                .unwrap()
                .contains(closed_port())
    );
}

#[test]
fn a_silent_index_is_given_up_on() {
    let mut world = World::new();
    world.add_app();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    world.set(
        "UV_DEFAULT_INDEX",
        format!("http://{}", silent.local_addr().unwrap()),
    );
    world
        .up_online()
        .fails(3, "index-unreachable")
        .says("timed out");
}

#[test]
fn an_index_that_is_slow_to_start_is_waited_for() {
    let mut world = World::new();
    world.add_app();
    let server = world.serve_wheels(None);
    let behind = server.url.trim_start_matches("http://").to_owned();
    let slow = TcpListener::bind("127.0.0.1:0").unwrap();
    world.set(
        "UV_DEFAULT_INDEX",
        format!("http://{}/wheels", slow.local_addr().unwrap()),
    );
    std::thread::spawn(move || {
        // The first request gets no answer, and the later ones are passed on.
        let _first = slow.accept();
        for client in slow.incoming().flatten() {
            let server = TcpStream::connect(&behind).unwrap();
            for (mut from, mut to) in [
                (client.try_clone().unwrap(), server.try_clone().unwrap()),
                (server, client),
            ] {
                std::thread::spawn(move || {
                    let _ = std::io::copy(&mut from, &mut to);
                    let _ = to.shutdown(Shutdown::Write);
                });
            }
        }
    });
    world.up_online().succeeds();
    assert!(world.app_works());
}

#[test]
fn an_index_in_the_settings_of_uv_or_pip_is_used() {
    for (file, text) in [
        (
            "home/.config/uv/uv.toml",
            "[[index]]\ndefault = true\nurl = \"URL\"",
        ),
        ("pip.conf", "[global]\nindex-url = URL"),
    ] {
        let mut world = World::new();
        world.add_app();
        let server = Server::new(&world.root, None);
        world.env.remove("UV_DEFAULT_INDEX");
        // Should the setting be missed, the default index is not reached either.
        world.set("HTTPS_PROXY", closed_port());
        world.set("PIP_CONFIG_FILE", world.path("pip.conf"));
        world.write(file, text.replace("URL", &format!("{}/wheels", server.url)));
        world.up_online().succeeds();
        assert!(world.app_works());
    }
}

#[test]
fn credentials_work_and_are_never_stored() {
    let mut world = World::new();
    crate::extensions::prepare(&world);
    crate::extensions::add_source_package(&world);
    Wheel::new("direct", "1.0").write(&world.path("private"));
    let server = Server::new(&world.root, Some("user:hunter2secret"));
    let with_login = server.url.replace("//", "//user:hunter2secret@");
    world.set("UV_DEFAULT_INDEX", format!("{with_login}/wheels"));
    world.set("HF_TOKEN", "hf_hunter2secret");
    world.profile(&format!(
        "packages = [\"direct @ {with_login}/private/direct-1.0-py3-none-any.whl\"]\n{}\nenv = {{ MY_API_KEY = \"k-hunter2secret\" }}",
        crate::extensions::profile("package = \"tiny==1.0\"")
    ));
    let mut texts = vec![world.up_online().succeeds()];
    std::fs::remove_file(world.site("direct/__init__.py")).unwrap();
    texts.push(world.up_online().succeeds().says("restored direct"));
    world.up_online().changes_nothing();
    world.profile(&format!(
        "packages = [\"gone @ {with_login}/gone-1.0-py3-none-any.whl\"]"
    ));
    texts.push(world.up_online().exits(3));
    world.profile(&format!("packages = [\"bad name @ {with_login}/x.whl\"]"));
    texts.push(world.up_online().exits(2));

    assert!(!format!("{texts:?}").contains("hunter2secret"));
    let grep = world.run(
        "grep",
        &[
            "-rl",
            "hunter2secret",
            "venv",
            "venv.freeze.txt",
            "home/.cache/torchup",
        ],
    );
    assert_eq!(grep.exits(1).stdout, "");
}

#[cfg(target_os = "linux")]
#[test]
fn few_cores_get_few_downloads_at_once_unless_the_user_has_chosen() {
    let world = World::new();
    world.add_app();
    let uv = crate::support::tools::uv();
    world.script(
        "bin/uv",
        &format!("echo \"$UV_CONCURRENT_DOWNLOADS\" >\"$HOME/streams\"; exec {uv:?} \"$@\""),
    );
    let up = "rm -rf venv; taskset -c $(awk '/Cpus_allowed_list/ { print $2 + 0 }' /proc/self/status) \
        torchup up --no-verify --offline --wheelhouse wheels --profile profile.toml --venv venv >/dev/null; cat home/streams";
    for (user_setting, streams) in [
        ("", "6\n"),
        ("export UV_CONCURRENT_DOWNLOADS=1", "1\n"),
        ("echo 'concurrent-downloads = 2' >uv.toml", "\n"),
    ] {
        let output = world.bash(&format!("{user_setting}\n{up}")).succeeds();
        assert_eq!(output.stdout, streams);
    }
}
