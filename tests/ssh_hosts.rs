//! `--ssh` with several machines.

use std::fs;
use std::net::TcpListener;
use std::process::Stdio;

use serde_json::json;

use crate::support::{Output, Remote, TORCHUP, World, add_host, list, tools, wait_until};

#[test]
fn the_table_names_the_odd_machine_and_ends_with_the_worst_status() {
    let mut laptop = World::new();
    let mut remotes = Vec::new();
    for (name, driver) in [("a", "580.65"), ("b", "570.10"), ("c", "580.65")] {
        let remote = Remote::new(&mut laptop, name);
        remote.world.gpu("NVIDIA H100", "9.0", driver);
        remotes.push(remote);
    }
    add_host(&mut laptop, "closed", "Port 9");

    let output = laptop
        .torchup(&["--ssh", "a,b,c,closed", "detect"])
        .exits(3);
    let (live, table) = output.stdout.split_once("\n\n").unwrap();
    assert!(
        live.lines()
            .any(|line| line.starts_with("b      | ") && line.contains("570.10"))
    );
    insta::assert_snapshot!(table, @r"
      host    status            GPU   driver
      a       ok                H100  580.65
      b       ok                H100  570.10
      c       ok                H100  580.65
      closed  host-unreachable

    b differs: driver 570.10, where 2 others have 580.65.

    The worst status is 3, on closed.
    ");

    let json = laptop
        .torchup(&["detect", "--json", "--ssh", "b", "--ssh", "a"])
        .succeeds()
        .json();
    assert_eq!(json["hosts"][0]["host"], "b");
    assert_eq!(json["hosts"][1]["result"]["driver"], "580.65");
    assert_eq!(
        json["hosts"][1]["differences"],
        json!(["driver 580.65, where b has 570.10"])
    );
}

#[test]
fn machines_work_side_by_side_and_a_silent_one_holds_up_nobody() {
    let mut laptop = World::new();
    laptop.add_app();
    let _remotes = ["a", "b"].map(|name| Remote::new(&mut laptop, name));
    let up = "torchup --ssh a,b up --profile profile.toml --offline --wheelhouse wheels";
    laptop.bash(up).succeeds().says("All 2 machines");
    laptop
        .bash("echo \"$(torchup --ssh a,b run yes | head -n1)\"")
        .says(" | y");
    // This accepts a connection and never answers.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    add_host(
        &mut laptop,
        "silent",
        &format!("Port {}", silent.local_addr().unwrap().port()),
    );

    // Each waits until the other has started too.
    fs::create_dir(laptop.path("met")).unwrap();
    let meet = format!(
        "cd {}; touch $$; until [ $(ls | wc -l) = 2 ]; do sleep 0.05; done; printf met",
        laptop.path("met").display()
    );
    let script = format!("torchup --ssh silent,a,b run -- sh -c '{meet}' 2>&1");
    let lines = laptop.bash(&script).exits(3).stdout;
    let error = lines.find("silent | error").unwrap();
    assert!(lines.find("a      | met").unwrap() < error, "{lines}");
    assert!(lines.find("b      | met").unwrap() < error, "{lines}");
}

#[test]
#[ignore = "needs real torch"]
fn bench_survives_a_dropped_connection_and_its_files_come_back_compared() {
    let mut laptop = World::new();
    let remotes = ["a", "b"].map(|name| Remote::new(&mut laptop, name));
    laptop.write(
        "results/pytorch-train-throughput-v2-fp32.csv",
        ",resnet50\nearlier,5\n",
    );
    let venv = tools::real_venv();
    let mut bench = laptop.command(TORCHUP, &["--ssh", "a,b", "bench", "--suite", "lambda"]);
    bench.args([
        "--only",
        "resnet50",
        "--precision",
        "fp32",
        "--seconds",
        "0",
        "-o",
        "results",
    ]);
    bench.arg("--venv").arg(venv);

    let log = fs::File::create(laptop.path("first.log")).unwrap();
    let mut first = bench.stdout(Stdio::null()).stderr(log).spawn().unwrap();
    wait_until("both start", || {
        laptop.read("first.log").matches("stand-ins").count() == 2
    });
    first.kill().unwrap();
    first.wait().unwrap();
    let files_on = |remote: &Remote| list(&remote.world.path("home/torchup-work/.torchup/results"));
    for remote in &remotes {
        wait_until("it goes on to its result", || files_on(remote).len() == 2);
    }

    let output = Output::capture(bench.stdout(Stdio::piped()).stderr(Stdio::piped()));
    output
        .succeeds()
        .says("Ratios are to")
        .says("resnet50 (images/s)");
    assert!(remotes.iter().all(|remote| files_on(remote).len() == 2));
    assert_eq!(list(&laptop.path("results")).len(), 3);
    let table = laptop.read("results/pytorch-train-throughput-v2-fp32.csv");
    for row in ["earlier,5", "_a_tiny_v2,", "_b_tiny_v2,"] {
        assert!(table.contains(row), "{table}");
    }
}
