//! The actions on uv, Python, the venv itself and its records.

use serde_json::json;
use torchup_venv::links::{self, Launcher};
use torchup_venv::site::Site;

use super::fixture::{APP, Fixture, TORCH, dist, python};
use crate::plan::Action;
use crate::state::UvSearch;

#[test]
fn a_bare_machine_needs_everything_in_order() {
    let fixture = Fixture::bare(APP);
    assert_eq!(
        fixture.action_names(),
        [
            "fetch-uv",
            "install-python",
            "create-venv",
            "install",
            "write-freeze",
            "write-receipt"
        ]
    );
    assert_eq!(
        fixture.action("install-python")["request"],
        ">=3.12,<3.13,>=3.10"
    );
    assert_eq!(fixture.action("install")["step"], "packages");
}

#[test]
fn a_finished_venv_needs_nothing() {
    let fixture = Fixture::with_app();
    assert!(!fixture.plan().has_work());
}

#[test]
fn uv_is_fetched_only_for_an_action_that_uses_it() {
    let mut fixture = Fixture::with_app();
    fixture.state.notes.uv = UvSearch::Missing;
    fixture.state.snapshot.records.freeze_bytes = None;
    assert_eq!(fixture.action_names(), ["write-freeze"]);
    fixture.uninstall("lib");
    assert!(fixture.plans("fetch-uv"));
}

#[test]
fn a_garbled_receipt_is_written_again() {
    let mut fixture = Fixture::with_app();
    fixture.state.snapshot.records.receipt = None;
    fixture.state.snapshot.records.receipt_bytes = Some(b"{".to_vec());
    assert_eq!(fixture.action_names(), ["write-receipt"]);
}

#[test]
fn the_receipt_claims_only_what_torchup_installed() {
    let mut fixture = Fixture::empty_venv(APP);
    fixture.install("app", "1.0", &["lib"]);
    fixture.install("lib", "1.0", &[]);
    fixture.install("mine", "1.0", &[]);
    fixture
        .state
        .notes
        .found_at_start
        .insert("lib".parse().unwrap());
    fixture.write_records();

    let packages = &fixture.state.snapshot.receipt().unwrap().packages;
    let claims: Vec<bool> = packages.values().map(|record| record.by_torchup).collect();
    assert_eq!(claims, [true, false, false]);
}

#[test]
fn a_broken_or_moved_venv_is_mended_in_place() {
    let mut fixture = Fixture::with_app();
    fixture.state.snapshot.layout.config = None;
    assert_eq!(fixture.action_names(), ["create-venv"]);
    assert_eq!(fixture.action("create-venv")["trial_install"], json!(null));

    let mut fixture = Fixture::with_app();
    fixture.state.snapshot.layout.former_place = Some("/old".into());
    assert_eq!(fixture.action("create-venv")["moved_from"], "/old");
}

#[test]
fn another_python_is_tried_first_and_gets_the_users_packages() {
    let mut fixture = Fixture::with_app();
    fixture.uninstall("app");
    fixture.uninstall("lib");
    let old = Site {
        dists: vec![
            dist("app", "1.0", &["lib"]),
            dist("lib", "1.0", &[]),
            dist("mine", "2.0", &[]),
        ],
        ..Site::default()
    };
    fixture.state.snapshot.other_sites = vec![(12, old)];
    fixture.state.snapshot.python = Some(python(13));

    let create = fixture.action("create-venv");
    assert_eq!(create["python"], "/usr/bin/python3.13");
    assert_eq!(
        create["trial_install"]["constraints"],
        json!(["app==1.0", "lib==1.0", "mine==2.0"])
    );
    let carried = &fixture.action("carry-over")["packages"];
    assert_eq!(carried.as_array().unwrap().len(), 1);
    assert_eq!(carried[0]["requirement"], "mine===2.0");
}

#[test]
fn an_inherited_torch_is_linked_and_never_installed() {
    let mut fixture = Fixture::empty_venv(TORCH);
    fixture.inherit();
    assert_eq!(
        fixture.action_names(),
        ["inherit", "write-freeze", "write-receipt"]
    );

    let plan = fixture.plan();
    let Some(Action::Inherit(changes)) = plan.actions().next() else {
        panic!("the first action is another");
    };
    let text = changes.write_launchers[&fixture.spec.venv.bin().join("torchrun")].clone();
    let links = &mut fixture.state.snapshot.links;
    links.pth.clone_from(&changes.pth);
    let launcher = Launcher {
        text,
        is_executable: true,
    };
    links.launchers.insert("torchrun".into(), launcher);
    assert!(!fixture.plans("inherit"));
}

#[test]
fn a_copy_that_hides_the_inherited_torch_is_removed() {
    let mut fixture = Fixture::empty_venv(TORCH);
    fixture.inherit();
    fixture.install_torch("2.13.0", "cu130");
    let remove = fixture.action("remove");
    assert_eq!(remove["packages"], json!(["torch"]));
    assert_eq!(remove["step"], "inherit");
}

#[test]
fn the_links_go_when_torch_is_no_longer_inherited() {
    let mut inheriting = Fixture::empty_venv(TORCH);
    inheriting.inherit();
    let mut fixture = Fixture::with_app();
    fixture.state.snapshot.links.pth = Some(links::pth_text(inheriting.spec.base().unwrap()));
    assert_eq!(fixture.action_names(), ["stop-inheriting"]);
}
