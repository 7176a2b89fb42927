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

    Lambda's workload

    resnet50 (images/s)
      <b>Large</b> 7,500 7.50x ██████████████████████████████
      Small        1,000 1.00x ████

    torchup's own workload

    resnet50 (images/s, and that for each dollar an hour)
      torchup_1xH100_80GB_SXM_node1_v2 2,500  1,000/$ █████████████████████████████

    Plain `torchup bench` and Lambda's benchmark train their models differently, so no ratio is drawn between them. `torchup bench --suite lambda` gives a row that compares with Lambda's.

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
            && page.contains("no ratio is drawn")
            && page.contains("width: 13.33%"),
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

/// Three like machines, eight GPUs that get through SQuAD early, and a slower model of GPU.
const PUBLISHED: &str = ",ssd,bert_base_squad,bert_large_squad
Cloud_2x_1xH100_80GB_SXM5_a_v2,90,400,100
Cloud_1xH100_80GB_SXM5_b_v2,100,400,100
Cloud_1xH100_80GB_SXM5_c_v2,130,400,100
Cloud_8xH100_80GB_SXM5_d_v2,800,4600,800
Cloud_1xH100_80GB_PCIe_e_v2,25,200,100
";
const OWN_ROW: &str = "torchup_1xH100_80GB_SXM_box_lambda-suite_v2";

fn with_published(own_rows: &str) -> World {
    let world = world();
    world.write("published-fp16.csv", PUBLISHED);
    world.write(
        "own-fp16.csv",
        format!(",ssd,bert_base_squad,bert_large_squad\n{own_rows}"),
    );
    world
}

#[test]
fn ratios_stay_within_a_workload_and_leave_out_what_was_miscounted() {
    let tiny = "torchup_1xCPU_box_lambda-suite_tiny_v2,9,9,9";
    let world = with_published(&format!(
        "{OWN_ROW},100,400,100\ntorchup_1xA_lambda_v2,0,600,0\n{tiny}"
    ));
    let report = compare_as_json(&world, &["own-fp16.csv", "published-fp16.csv"])
        .succeeds()
        .json();
    let rows = &report["rows"];
    assert!(rows[0]["workload"] == "lambda" && rows[3]["workload"] == "lambda");
    assert!(rows[1]["workload"] == "torchup" && rows[1]["ratios"].is_null());
    assert!(rows[2]["ratios"].is_null());
    assert_eq!(
        rows[6]["ratios"],
        json!({"ssd": 8.0, "bert_large_squad": 8.0})
    );
    assert!(rows[6]["not_comparable"]["bert_base_squad"].is_string());
    assert!((rows[7]["overall"].as_f64().unwrap() - 0.5).abs() < 1e-9);
}

#[test]
fn repeated_runs_become_a_median_that_says_whether_a_gpu_is_normal() {
    let world = with_published(&format!("{OWN_ROW},100,400,100"));
    let files = ["own-fp16.csv", "published-fp16.csv"];
    let report = compare_as_json(&world, &files).json();
    assert_eq!(report["groups"].as_array().unwrap().len(), 1);
    assert_eq!(
        report["groups"][0]["results"]["ssd"],
        json!({"median": 100.0, "low": 90.0, "high": 130.0})
    );

    let compare = |flags: &[&str]| {
        world
            .torchup(&[&["compare"], &files[..], flags].concat())
            .succeeds()
    };
    let output = compare(&["--price", "1xH100=2", "--price", "PCIe=0.5"])
        .says("is normal: 100% of the median of 3 published runs on 1x H100 80GB SXM.")
        .says("1x H100 80GB SXM (3 runs)")
        .says("-10..+30%")
        .says("4,600*")
        .says("for each dollar an hour)\n  Cloud_1xH100_80GB_PCIe_e_v2");
    assert!(!output.stdout.contains("SXM5_b_v2"));
    compare(&["--each"]).says("SXM5_b_v2");

    with_published(&format!("{OWN_ROW},50,400,100"))
        .torchup(&["compare", files[0], files[1]])
        .says("is slower than normal: 79% of the median")
        .says("lowest on ssd, at 50%");
}

#[test]
fn the_one_slow_machine_of_a_fleet_is_named() {
    let world = with_published(
        "torchup_1xL4_a_v2,0,100,0\ntorchup_1xL4_b_v2,0,60,0\ntorchup_1xL4_c_v2,0,101,0",
    );
    let findings = &compare_as_json(&world, &["own-fp16.csv"]).json()["findings"];
    assert_eq!(
        *findings,
        json!([
            "torchup_1xL4_b_v2 is slower than normal: 60% of the median of these 3 runs on 1x L4."
        ])
    );
}

#[test]
fn groups_name_their_precision_where_there_are_several() {
    let world = with_published("");
    world.write("published-fp32.csv", PUBLISHED);
    world
        .torchup(&["compare", "published-fp16.csv", "published-fp32.csv"])
        .says("1x H100 80GB SXM, fp16 (3 runs)")
        .says("1x H100 80GB SXM, fp32 (3 runs)");
}

#[test]
fn one_very_slow_model_is_not_hidden_by_the_others() {
    let world = with_published(&format!("{OWN_ROW},70,480,110"));
    world
        .torchup(&["compare", "own-fp16.csv", "published-fp16.csv"])
        .says("is slower than normal: 97% of the median");
    with_published(&format!("{OWN_ROW},100,0,0"))
        .torchup(&["compare", "own-fp16.csv", "published-fp16.csv"])
        .says("going by only 1 model");
}

#[test]
fn a_run_with_a_failed_model_is_never_called_normal() {
    let world = with_published("");
    let mut record: serde_json::Value = serde_json::from_str(&world.read("ours.json")).unwrap();
    let mut passed = record["results"][0].clone();
    passed["model"] = "ssd".into();
    passed["precision"] = "fp16".into();
    passed["throughput"] = 100.0.into();
    record["workload"] = "lambda".into();
    record["results"] = json!([passed]);
    let compare = |record: &serde_json::Value| {
        world.write("suite.json", record.to_string());
        world.torchup(&["compare", "suite.json", "published-fp16.csv"])
    };
    compare(&record).says("is normal");

    let failed = json!({"model": "gnmt", "precision": "fp16", "tf32": false, "status": "failed",
        "unit": "tokens/s", "batch_size": 8, "halvings": 0});
    record["results"] = json!([passed, failed]);
    let output = compare(&record).says("failed to train gnmt");
    assert!(!output.stdout.contains("is normal"));

    record["results"][0]["throughput"] = "100".into();
    compare(&record).exits(2).says("not numbers");
}

#[test]
fn the_best_for_a_dollar_is_named_unless_a_price_spans_sizes() {
    let world = with_published(&format!("{OWN_ROW},100,400,100"));
    let compare = |price: &str| {
        let files = ["ours.json", "own-fp16.csv", "published-fp16.csv"];
        world.torchup(
            &[
                &["compare", "--price", price, "--price", "PCIe=0.5"],
                &files[..],
            ]
            .concat(),
        )
    };
    compare("1x H100 80GB SXM=2")
        .says(&format!("Ratios are to {OWN_ROW}."))
        .says("1x H100 80GB PCIe gives the most for a dollar: 2.00 times as much")
        .says("at $0.50");
    let output = compare("H100=2").says("whole machines with 1, 8 GPUs alike");
    assert!(!output.stdout.contains("gives the most"));
}

#[test]
fn a_price_for_an_h200_leaves_out_the_gh200() {
    let world = with_published("A_1xH200_140GB_a_v2,1,1,1\nA_1xGH200_96GB_a_v2,1,1,1");
    let report = compare_as_json(&world, &["own-fp16.csv", "--price", "H200=4"]).json();
    assert_eq!(report["rows"][0]["per_dollar"]["ssd"], 0.25);
    assert!(report["rows"][1]["per_dollar"].is_null());
}
