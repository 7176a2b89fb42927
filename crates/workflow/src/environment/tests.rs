//! The resolver's decisions, on a scratch home folder and a made-up machine.

use std::fs;
use std::path::PathBuf;
use std::sync::Mutex;

use serde_json::{Value, json};
use tempfile::TempDir;
use torchup_base::{ErrorKind, Log, Result, Settings, redact};
use torchup_host::{Host, Image};
use torchup_launch::ssh::{self, Destination};
use torchup_profile::{Origin, Profile};

use super::options::{ContainerChoice, EnvOptions, InstallOptions};
use super::profile::{ProfileSource, ResolvedProfile};
use super::purpose::Purpose;
use super::resolver::{Location, Resolver};
use crate::context::Context;
use crate::reporter::Reporter;

/// A venv of the `cpu` track that was built in `IMAGE`, which `--container` named.
const RECEIPT: &str = include_str!("../../../../tests/fixtures/formats/receipt-1-container.json");
const IMAGE: &str = "registry.example/torch:25.08";
const WITH_EXTENSION: &str =
    "extends = \"cpu\"\n[[extension]]\nname = \"apex\"\nsource = { package = \"apex\" }\n";

/// Keeps the warnings, which are all that the resolver reports.
#[derive(Default)]
struct Warnings(Mutex<Vec<String>>);

impl Reporter for Warnings {
    fn begin_hosts(&self, _: &[Destination]) {}
    fn host_event(&self, _: &Destination, _: &ssh::Event) -> bool {
        true
    }
    fn end_host(&self, _: &Destination, _: Option<&torchup_base::Error>) {}
    fn warning(&self, text: &str) {
        self.0.lock().unwrap().push(text.into());
    }
    fn headline(&self, _: &str) {}
    fn status(&self, _: &str) {}
    fn begin_activity(&self, _: &str, _: &str) {}
    fn end_activity(&self) {}
    fn set_quiet(&self, _: bool) {}
    fn provision_event(&self, _: &torchup_provision::Event) {}
    fn verify_event(&self, _: &torchup_verify::Event) {}
    fn begin_bench(&self) {}
    fn bench_event(&self, _: &torchup_bench::BenchEvent) {}
}

struct Machine {
    home: TempDir,
    settings: Settings,
    log: Log,
    warnings: Warnings,
    host: Value,
    options: EnvOptions,
}

/// What the resolver has decided, without its borrows.
struct Decision {
    resolved: ResolvedProfile,
    host: Host,
    is_login_node: bool,
    /// The image that the environment belongs in.
    image: Option<String>,
    enters_container: bool,
}

impl Machine {
    /// Makes a machine that has no GPU and no venv.
    fn new() -> Self {
        Self::with_variables(&[])
    }

    fn with_variables(extra: &[(&str, &str)]) -> Self {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().to_str().unwrap();
        let mut variables = vec![("HOME", path), ("TORCHUP_SYSROOT", path)];
        variables.extend(extra);
        let settings = Settings::from_variables(&variables);
        Self {
            log: Log::new(&settings, "test"),
            settings,
            warnings: Warnings::default(),
            host: json!({"os": "linux", "arch": "x86_64"}),
            options: EnvOptions {
                venv: Some(home.path().join("venv")),
                ..EnvOptions::default()
            },
            home,
        }
    }

    fn inside_container(digest: &str) -> Self {
        let image = json!({"engine": "podman", "image": IMAGE, "digest": digest});
        Self::with_variables(&[(Image::VARIABLE, &image.to_string())])
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.home.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    /// Gives the venv the receipt `RECEIPT`, with the keys of `changes` in place of its own.
    fn write_receipt(&self, changes: Value) {
        let mut receipt: Value = serde_json::from_str(RECEIPT).unwrap();
        for (key, value) in changes.as_object().unwrap() {
            receipt[key] = value.clone();
        }
        self.write("venv/.torchup/receipt.json", &receipt.to_string());
    }

    fn name_track(&mut self, track: &str) {
        self.options.profile = Some(Origin::Track(track.into()));
    }

    fn for_gh200(&self) -> InstallOptions {
        let gpu = json!({"name": "NVIDIA GH200 480GB", "arch": "sm_90"});
        let host = json!({"os": "linux", "arch": "aarch64", "gpus": [gpu]});
        InstallOptions {
            host_file: Some(self.write("host.json", &host.to_string())),
            ..InstallOptions::default()
        }
    }

    fn context_without_host(&self) -> Context<'_> {
        Context::new(&self.settings, &self.log, &self.warnings, Vec::new())
    }

    fn context(&self) -> Context<'_> {
        let host = serde_json::from_value(self.host.clone()).unwrap();
        self.context_without_host().with_host(host)
    }

    fn try_resolve(&self, purpose: Purpose) -> Result<Decision> {
        let context = self.context();
        let resolver = Resolver::new(&context, &self.options, purpose)?;
        let environment = resolver.resolve()?;
        Ok(Decision {
            resolved: environment.resolved,
            host: environment.host,
            is_login_node: environment.is_login_node,
            image: environment
                .container
                .map(|request| request.image.to_string()),
            enters_container: matches!(environment.location, Location::Container(_)),
        })
    }

    fn resolve(&self, purpose: Purpose) -> Decision {
        self.try_resolve(purpose).unwrap()
    }

    fn resolve_for_up(&self) -> Decision {
        self.resolve(Purpose::Build(&InstallOptions::default()))
    }

    fn profile_for_variables(&self) -> Option<Profile> {
        let context = self.context_without_host();
        let resolver = Resolver::new(&context, &self.options, Purpose::Use).unwrap();
        resolver.profile_for_variables()
    }

    fn warnings(&self) -> Vec<String> {
        self.warnings.0.lock().unwrap().clone()
    }
}

#[test]
fn the_profile_is_the_named_one_else_the_receipts_else_the_detected_track() {
    let mut machine = Machine::new();
    let detected = machine.resolve(Purpose::Use).resolved;
    assert_eq!(detected.source, ProfileSource::Detected);
    assert_eq!(detected.profile.name(), "cpu");

    machine.write_receipt(json!({"origin": {"track": "gh200"}, "torch_build": "cu126"}));
    let remembered = machine.resolve(Purpose::Use).resolved;
    assert_eq!(remembered.source, ProfileSource::Receipt);
    assert_eq!(remembered.profile.name(), "gh200");
    assert_eq!(remembered.torch_build.unwrap().to_string(), "cu126");

    machine.name_track("rocm");
    let named = machine.resolve(Purpose::Use).resolved;
    assert_eq!(named.source, ProfileSource::Named);
    assert_eq!(named.profile.name(), "rocm");
    assert!(named.torch_build.is_none());
}

#[test]
fn a_profile_whose_file_is_gone_comes_from_the_receipt_with_a_warning() {
    let machine = Machine::new();
    let file = machine.home.path().join("gone.toml");
    machine.write_receipt(json!({"origin": {"file": file}}));
    assert!(machine.profile_for_variables().is_some());
    assert!(machine.warnings().is_empty());

    let profile = machine.resolve(Purpose::Use).resolved.profile;
    assert_eq!(profile.origin, Origin::File(file));
    assert!(machine.warnings()[0].contains("gone.toml is gone"));
}

#[test]
fn a_broken_profile_stops_a_check_but_not_a_users_command() {
    let machine = Machine::new();
    let file = machine.write("train.toml", "not toml");
    machine.write_receipt(json!({"origin": {"file": file}}));
    let error = machine.try_resolve(Purpose::Use).err().unwrap();
    assert_eq!(error.kind, ErrorKind::BadProfile);
    assert!(machine.profile_for_variables().is_some());
}

#[test]
fn a_locks_profile_replaces_the_named_one() {
    let mut machine = Machine::new();
    machine.name_track("rocm");
    let context = machine.context();
    let install = InstallOptions::default();
    let mut resolver = Resolver::new(&context, &machine.options, Purpose::Build(&install)).unwrap();
    let of_lock = Profile::from_track("cpu", &machine.settings).unwrap();
    resolver.use_lock_profile(of_lock);
    assert_eq!(resolver.resolve().unwrap().profile().name(), "cpu");
    assert!(machine.warnings()[0].ends_with("so track rocm is not used"));
}

#[test]
fn a_venv_keeps_its_lock_until_a_profile_or_a_build_is_named() {
    fn keeps_lock(machine: &Machine, install: &InstallOptions) -> bool {
        let context = machine.context();
        let resolver = Resolver::new(&context, &machine.options, Purpose::Build(install));
        resolver.unwrap().keeps_venv_lock()
    }
    let mut machine = Machine::new();
    let plain = InstallOptions::default();
    let with_build = InstallOptions {
        torch_build: Some("cu126".parse().unwrap()),
        ..InstallOptions::default()
    };
    machine.write_receipt(json!({"lock": "0123"}));
    assert!(keeps_lock(&machine, &plain));
    assert!(!keeps_lock(&machine, &with_build));
    machine.name_track("cpu");
    assert!(!keeps_lock(&machine, &plain));
}

#[test]
fn a_skip_holds_for_checks_but_not_for_the_next_install() {
    let machine = Machine::new();
    let file = machine.write("train.toml", WITH_EXTENSION);
    machine.write_receipt(json!({"origin": {"file": file}, "skipped": ["apex"]}));
    assert_eq!(machine.resolve(Purpose::Use).resolved.skipped.len(), 1);
    assert!(machine.resolve_for_up().resolved.skipped.is_empty());

    let unknown = InstallOptions {
        skip: vec!["other".parse().unwrap()],
        ..InstallOptions::default()
    };
    let error = machine.try_resolve(Purpose::Build(&unknown)).err().unwrap();
    assert_eq!(error.fix, "it has apex");
}

#[test]
fn another_machine_gets_its_own_track_unless_an_export_names_the_venv() {
    let machine = Machine::new();
    machine.write_receipt(json!({}));
    let install = machine.for_gh200();
    let build = machine.resolve(Purpose::Build(&install));
    assert_eq!(build.resolved.profile.name(), "gh200");
    assert_eq!(build.host.arch, "aarch64");
    let export = machine.resolve(Purpose::Export(&install));
    assert_eq!(export.resolved.profile.name(), "cpu");
    assert!(!Purpose::Export(&install).reads_receipt(&EnvOptions::default()));
}

#[test]
fn only_an_install_on_a_login_node_is_for_the_compute_nodes() {
    let mut machine = Machine::new();
    machine.name_track("derecho");
    let install = machine.resolve_for_up();
    assert!(install.is_login_node);
    assert_eq!(install.host.gpus.len(), 1);
    for purpose in [Purpose::Use, Purpose::Submit] {
        assert!(machine.resolve(purpose).host.gpus.is_empty());
    }
}

#[test]
fn each_purpose_treats_the_venvs_container_in_its_own_way() {
    let machine = Machine::new();
    machine.write_receipt(json!({}));
    let install = InstallOptions::default();
    for purpose in [Purpose::Build(&install), Purpose::Use, Purpose::Diagnose] {
        let decision = machine.resolve(purpose);
        assert_eq!(decision.image.as_deref(), Some(IMAGE));
        assert!(decision.enters_container);
    }
    let export = machine.resolve(Purpose::Export(&install));
    assert_eq!(export.image.as_deref(), Some(IMAGE));
    assert!(!export.enters_container);
    for purpose in [Purpose::UseInterpreter, Purpose::Submit] {
        assert_eq!(machine.resolve(purpose).image, None);
    }
}

#[test]
fn another_profile_is_built_afresh_but_runs_in_the_venvs_container() {
    let mut machine = Machine::new();
    machine.write_receipt(json!({}));
    machine.name_track("nvidia");
    assert_eq!(machine.resolve_for_up().image, None);
    assert_eq!(machine.resolve(Purpose::Use).image.as_deref(), Some(IMAGE));
}

#[test]
fn a_profiles_own_container_is_for_building_and_a_flag_overrules_it() {
    let mut machine = Machine::new();
    machine.name_track("spark");
    assert!(machine.resolve_for_up().enters_container);
    assert!(!machine.resolve(Purpose::Use).enters_container);

    machine.options.container = ContainerChoice::Image("other:1".parse().unwrap());
    assert_eq!(machine.resolve_for_up().image.as_deref(), Some("other:1"));
    machine.options.container = ContainerChoice::Never;
    assert_eq!(machine.resolve_for_up().image, None);
}

#[test]
fn a_container_needs_an_image() {
    let mut machine = Machine::new();
    machine.options.profile = Some(Origin::File(machine.write("plain.toml", "packages = []")));
    machine.options.container = ContainerChoice::DefaultImage;
    let error = machine.try_resolve(Purpose::Use).err().unwrap();
    assert!(error.is_bad_input && error.message.ends_with("names no container image"));
}

#[test]
fn inside_the_container_the_work_is_done_here() {
    let machine = Machine::inside_container("sha256:another");
    machine.write_receipt(json!({}));
    let up = machine.resolve_for_up();
    assert_eq!(up.image.as_deref(), Some(IMAGE));
    assert!(!up.enters_container);
    assert!(!machine.resolve(Purpose::Use).enters_container);

    let context = machine.context();
    let resolver = Resolver::new(&context, &machine.options, Purpose::Use).unwrap();
    resolver.warn_if_image_changed();
    assert!(machine.warnings()[0].starts_with("this venv was built in"));
}

#[test]
fn doctor_stays_outside_the_container_if_the_driver_is_broken() {
    let mut machine = Machine::new();
    machine.write_receipt(json!({}));
    machine.host["findings"] = json!([{"kind": "driver-not-loaded", "cause": "x", "fix": "y"}]);
    assert!(!machine.resolve(Purpose::Diagnose).enters_container);
    assert!(machine.resolve(Purpose::Use).enters_container);
}

#[test]
fn the_host_is_not_detected_for_a_plain_venv_or_a_host_file() {
    let machine = Machine::new();
    machine.write_receipt(json!({"container": null}));
    let context = machine.context_without_host();
    let resolver = Resolver::new(&context, &machine.options, Purpose::Use).unwrap();
    assert!(!resolver.may_need_container());
    assert!(resolver.profile_for_variables().is_some());

    let install = machine.for_gh200();
    let resolver = Resolver::new(&context, &machine.options, Purpose::Build(&install)).unwrap();
    assert!(resolver.resolve().is_ok());
    assert!(!context.has_detected_host());
}

#[test]
fn a_profiles_secrets_are_masked_once_it_is_loaded() {
    let mut machine = Machine::new();
    machine.write("train.toml", "[env]\nHF_TOKEN = \"hf_of_the_resolver\"\n");
    machine.options.profile = Some(Origin::File("~/train.toml".into()));
    machine.resolve(Purpose::Use);
    assert_eq!(redact("with hf_of_the_resolver"), "with ****");
}
