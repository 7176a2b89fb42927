//! The actions that install, remove and build packages.

use serde_json::json;

use super::fixture::{Fixture, TORCH};
use crate::plan::accepted_overrides;
use crate::wheelhouse::Wheelhouse;

const EXTENSION: &str = "[torch]\nversion = \"2.13.0\"\n\
                         [[extension]]\nname = \"kernels\"\nsource = { package = \"kernels==1.0\" }";

#[test]
fn a_package_that_has_gone_comes_back_at_its_version() {
    let mut fixture = Fixture::with_app();
    fixture.uninstall("lib");
    let install = fixture.action("install");
    assert_eq!(install["requirements"], json!(["app==1.0"]));
    assert_eq!(install["constraints"], json!(["lib==1.0"]));
    assert_eq!(install["may_drift"], false);
}

#[test]
fn a_package_that_is_about_to_be_replaced_is_not_mended_first() {
    let mut fixture = Fixture::with_app();
    fixture.damage("app", "app/cli.py", None);
    fixture.change_profile("packages = [\"app==2.0\"]");
    let install = fixture.action("install");
    assert_eq!(install["may_drift"], true);
    assert!(!fixture.plans("restore"));
}

#[test]
fn a_requirement_that_uv_has_accepted_is_not_planned_again() {
    let mut fixture = Fixture::with_app();
    fixture.install("app", "1.0", &["lib<1"]);
    assert!(fixture.plans("install"));
    fixture.state.notes.overrides = accepted_overrides(&fixture.spec, &fixture.state);
    assert!(!fixture.plans("install"));
}

#[test]
fn only_what_torchup_installed_and_nobody_needs_is_removed() {
    let mut fixture = Fixture::with_app();
    fixture.change_profile("packages = []");
    assert_eq!(fixture.action("remove")["packages"], json!(["app", "lib"]));
    fixture.install("mine", "1.0", &["lib"]);
    assert_eq!(fixture.action("remove")["packages"], json!(["app"]));
}

#[test]
fn what_a_replaced_package_needs_is_not_planned_for_removal() {
    let mut fixture = Fixture::with_app();
    fixture.change_profile("packages = [\"app==2.0\"]");
    assert!(fixture.plans("install"));
    assert!(!fixture.plans("remove"));
}

#[test]
fn a_torch_of_the_wrong_build_is_installed_again() {
    let mut fixture = Fixture::empty_venv(TORCH);
    fixture.install_torch("2.13.0", "cu130");
    assert!(!fixture.plans("install"));

    fixture.install_torch("2.13.0", "cpu");
    let install = fixture.action("install");
    assert!(
        install["reinstall"]
            .as_array()
            .unwrap()
            .contains(&json!("torch"))
    );
    assert_eq!(install["brings_torch"], true);
}

#[test]
fn a_named_build_and_its_companions_come_from_its_index() {
    let fixture = Fixture::empty_venv(&format!(
        "packages = [\"torchvision\", \"six\"]\n{TORCH}\nbuild = \"cu126\""
    ));
    let install = fixture.action("install");
    assert_eq!(install["requirements"], json!(["six"]));
    let from_index = &install["from_torch_index"];
    assert_eq!(from_index["url"], "https://****@mirror.example/cu126");
    assert_eq!(from_index["packages"][0]["name"], "torchvision");
    assert_eq!(
        from_index["packages"][1]["requirement"],
        "torch==2.13.0+cu126"
    );
}

#[test]
fn the_wheelhouse_serves_a_torch_that_fits() {
    let mut fixture = Fixture::empty_venv(TORCH);
    let files = ["2.12.0", "2.13.0+cpu", "2.13.0+cu126"].map(|version| {
        format!("/wheels/torch-{version}-cp312-cp312-manylinux_2_28_x86_64.whl").into()
    });
    fixture.spec.wheelhouse = Some(Wheelhouse {
        folder: "/wheels".into(),
        files: files.into(),
    });
    assert_eq!(
        fixture.action("install")["requirements"],
        json!(["torch===2.13.0+cu126"])
    );
}

#[test]
fn a_plan_shows_no_credentials() {
    let fixture = Fixture::empty_venv(
        "packages = [\"app @ https://me:hunter2@a.example/app-1.0-py3-none-any.whl\"]",
    );
    let shown = format!("{:?}", fixture.plan_as_json());
    assert!(shown.contains("https://****@a.example") && !shown.contains("hunter2"));
}

#[test]
fn an_extension_is_built_unless_it_is_skipped() {
    let mut fixture = Fixture::empty_venv(EXTENSION);
    let build = fixture.action("build");
    assert_eq!(build["step"], "extension:kernels");
    assert_eq!(build["cached"], false);
    assert_eq!(fixture.action("install")["excludes"], json!(["kernels"]));

    fixture.spec.skip.push("kernels".parse().unwrap());
    assert!(!fixture.plans("build"));
}

#[test]
fn an_extension_is_built_again_for_another_torch() {
    let mut fixture = Fixture::empty_venv(EXTENSION);
    fixture.install_torch("2.13.0", "cu130");
    fixture.update_keys();
    let key = fixture
        .state
        .extensions
        .values()
        .next()
        .unwrap()
        .key
        .name
        .clone();
    let address = format!("kernels @ file:///cache/wheels/kernels/{key}/variant/kernels.whl");
    fixture.install("kernels", "1.0", &[]).direct = Some(address);
    assert!(!fixture.plans("build"));

    fixture.install_torch("2.13.0", "cu126");
    fixture.update_keys();
    assert!(fixture.plans("build"));
}

#[test]
fn an_extension_of_the_users_stays_until_a_check_points_at_it() {
    let mut fixture = Fixture::empty_venv(EXTENSION);
    fixture.install_torch("2.13.0", "cu130");
    fixture.install("kernels", "1.0", &[]);
    fixture.state.notes.suspects = Some(["other".parse().unwrap()].into());
    assert!(!fixture.plans("build"));
    fixture.state.notes.suspects = Some(["kernels".parse().unwrap()].into());
    assert!(fixture.plans("build"));
}

#[test]
fn only_exact_removes_a_package_of_the_users_and_never_pip() {
    let mut fixture = Fixture::with_app();
    fixture.install("mine", "1.0", &[]);
    fixture.install("pip", "25.0", &[]);
    assert!(!fixture.plans("remove"));
    fixture.spec.change.exact = true;
    assert_eq!(fixture.action("remove")["packages"], json!(["mine"]));
}

#[test]
fn an_upgrade_asks_uv_although_the_profile_is_met() {
    let mut fixture = Fixture::with_app();
    assert!(!fixture.plans("install"));
    fixture.state.notes.to_upgrade = Some(vec!["lib".parse().unwrap()]);
    assert_eq!(fixture.action("install")["upgrade"], json!(["lib"]));
}
