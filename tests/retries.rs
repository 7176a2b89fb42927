//! `bundle` against a server that fails now and then.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::support::{Output, Wheel, World};

#[derive(Clone, Copy)]
enum Fault {
    /// The server answers with this status line and these headers.
    Status(&'static str),
    /// The server closes the connection without an answer.
    HangUp,
    /// The server closes the connection in the middle of the file.
    Cut,
}

/// A server of one wheel. uv always gets it, and torchup first meets each of the faults.
struct FlakyServer {
    /// The time of each of torchup's requests.
    requests: Arc<Mutex<Vec<Instant>>>,
}

impl FlakyServer {
    /// Starts the server, and makes the profile ask for its wheel.
    fn start(world: &World, faults: &'static [Fault]) -> Self {
        let wheel = fs::read(Wheel::new("flaky", "1.0").write(&world.path("files"))).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        world.profile(&format!(
            "packages = ['app', 'flaky @ http://{address}/flaky-1.0-py3-none-any.whl']"
        ));
        let requests = Arc::new(Mutex::new(Vec::new()));
        let times = Arc::clone(&requests);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: String = lines.take_while(|line| !line.is_empty()).collect();
                let mut fault = None;
                if head.contains("torchup/") {
                    let mut times = times.lock().unwrap();
                    fault = faults.get(times.len()).copied();
                    times.push(Instant::now());
                }
                let (status, body) = match fault {
                    Some(Fault::HangUp) => continue,
                    Some(Fault::Status(status)) => (status, &wheel[..]),
                    Some(Fault::Cut) => ("200 OK", &wheel[..100]),
                    None if head.starts_with("HEAD") => ("200 OK", &wheel[..0]),
                    None => ("200 OK", &wheel[..]),
                };
                let length = wheel.len();
                let head = format!(
                    "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
                );
                // A client may hang up once it has seen the status.
                let _ = stream.write_all(&[head.as_bytes(), body].concat());
            }
        });
        Self { requests }
    }
}

fn world() -> World {
    let mut world = World::new();
    world.add_app();
    world.add(Wheel::new("uv", "0.12.0"));
    world.env.remove("UV_HTTP_RETRIES");
    world
}

fn bundle(world: &World) -> Output {
    world.torchup(&["bundle", "--json", "--profile", "profile.toml", "-o", "b"])
}

#[test]
fn a_download_is_tried_again_after_each_kind_of_passing_fault() {
    let mut world = world();
    let _index = world.serve_wheels(None);
    let faults = &[
        Fault::Status("429 Too Many Requests\r\nRetry-After: 2"),
        Fault::HangUp,
        Fault::Cut,
        Fault::Status("503 Service Unavailable"),
    ];
    let server = FlakyServer::start(&world, faults);
    bundle(&world).succeeds();
    let requests = server.requests.lock().unwrap();
    assert_eq!(requests.len(), 5);
    assert!(requests[1] - requests[0] >= Duration::from_secs(2));
}

#[test]
fn a_bundle_that_fails_leaves_the_finished_one_usable() {
    let mut world = world();
    let _index = world.serve_wheels(None);
    bundle(&world).succeeds();
    let server = FlakyServer::start(&world, &[Fault::Status("404 Not Found")]);
    bundle(&world).fails(3, "index-unreachable").says("404");
    assert_eq!(server.requests.lock().unwrap().len(), 1);
    world
        .bash("torchup up --bundle b --venv venv --no-verify")
        .succeeds();
    assert!(world.app_works());
}
