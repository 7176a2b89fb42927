//! `compare`.

use serde_json::json;

use crate::support::{Output, World, fixture};

const TABLE: &str = "name_gpu,num_gpu,watt,price,resnet50,gnmt\nSmall,1,300,4000,1000.0,0\n<b>Large</b>,8.0,2400,32000,7500.0,90000\n";

fn world() -> World {
    let world = World::new();
    world.write("theirs-fp16.csv", TABLE);
    world.write(
        "ours.json",
        std::fs::read(fixture("formats/bench-1.json")).unwrap(),
    );
    world
}

#[test]
fn the_table_has_bars_ratios_and_prices_and_says_what_it_mixes() {
    let output = world().torchup(&[
        "compare",
        "theirs-fp16.csv",
        "ours.json",
        "--baseline",
        "small",
        "--price",
        "H100=2.5",
        "--only",
        "resnet50",
    ]);
    insta::assert_snapshot!(output.succeeds().stdout, @r"
    Ratios are to Small.

    resnet50 (images/s, and that for each dollar an hour)
      <b>Large</b>                     7,500 7.50x         ████████████████████████
      torchup_1xH100_80GB_SXM_node1_v2 2,500 2.50x 1,000/$ ████████
      Small                            1,000 1.00x         ███▎

    Rows with `torchup` in their name train transformers' models on synthetic data. The others train Lambda's implementations on data sets. They are not the same benchmark, so compare them loosely.

    The precision is fp16.
    ");
}

#[test]
fn json_leaves_out_failed_runs_and_the_columns_that_are_no_models() {
    let world = world();
    let report = json!({"format": 1, "checks": [{"id": "matmul", "status": "pass", "metrics": {"tflops": 790.0, "devices": [{"name": "X"}]}}]});
    world.write("report.json", report.to_string());
    world.write("theirs-bs-fp16.csv", TABLE);
    let rows = world
        .torchup(&[
            "compare",
            "--json",
            "theirs-fp16.csv",
            "ours.json",
            "report.json",
            "theirs-bs-fp16.csv",
        ])
        .succeeds()
        .json()["rows"]
        .clone();
    assert_eq!(
        (
            &rows[0]["name"],
            &rows[0]["results"],
            &rows[0]["facts"]["watt"]
        ),
        (
            &"Small (fp16)".into(),
            &json!({"resnet50": 1000.0}),
            &300.0.into()
        )
    );
    assert_eq!(rows[2]["results"], json!({"resnet50": 2500.0}));
    assert_eq!(
        (&rows[3]["name"], &rows[3]["results"]),
        (&"report (X)".into(), &json!({"matmul": 790.0}))
    );
    assert!(rows[4]["is_batch_sizes"] == true && rows[4]["ratios"].is_null());
}

#[test]
fn two_of_our_runs_show_what_differs() {
    let world = world();
    world
        .bash("sed 's/580.65/590.1/; s/5.17.0/5.18.0/' ours.json >later.json")
        .succeeds();
    let output = world
        .torchup(&["compare", "ours.json", "later.json"])
        .succeeds();
    let output = output
        .says("driver: 580.65 | 590.1")
        .says("packages.transformers: 5.17.0 | 5.18.0")
        .says("_v2 (later)");
    assert!(!output.stdout.contains("Lambda") && !output.stdout.contains("python"));
}

#[test]
fn the_page_is_self_contained_and_names_stay_text() {
    let world = world();
    world
        .torchup(&[
            "compare",
            "theirs-fp16.csv",
            "ours.json",
            "--html",
            "page.html",
            "--baseline",
            "Large",
        ])
        .succeeds();
    let page = std::fs::read_to_string(world.path("page.html")).unwrap();
    assert!(
        page.contains("&lt;b&gt;Large")
            && page.contains("not the same benchmark")
            && page.contains("width: 33.33%"),
        "{page}"
    );
    assert!(
        !["<b>Large", "<script", "http", "src="]
            .iter()
            .any(|text| page.contains(text))
    );
}

fn compare_as_json(world: &World, args: &[&str]) -> Output {
    world.torchup(&[&["compare", "--json"], args].concat())
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let world = world();
    std::fs::File::create(world.path("huge.csv"))
        .unwrap()
        .set_len(65 << 20)
        .unwrap();
    compare_as_json(&world, &["huge.csv"])
        .fails(2, "bad-table")
        .says("64 MiB");
    world.write(
        "host.json",
        std::fs::read(fixture("formats/host-1.json")).unwrap(),
    );
    compare_as_json(&world, &["host.json"]).fails(2, "bad-table");
    compare_as_json(&world, &["ours.json", "--precision", "bf16"])
        .fails(2, "bad-table")
        .says("no results");
    compare_as_json(&world, &["ours.json", "--html", "ours.json"]).fails(2, "bad-arguments");
    compare_as_json(&world, &["theirs-fp16.csv", "--baseline", "l"])
        .fails(2, "bad-arguments")
        .says("2 rows hold");
    compare_as_json(&world, &["ours.json", "--price", "A100=1"]).fails(2, "bad-arguments");
    compare_as_json(&world, &["ours.json", "--price", "H100=0"]).fails(2, "bad-arguments");
}
