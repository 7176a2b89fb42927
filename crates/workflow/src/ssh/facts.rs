//! Reads what can be compared between machines out of any command's JSON object.

use std::collections::BTreeMap;

use serde_json::Value;

/// What one machine's result says of it. Each command knows only some of these.
#[derive(Default)]
pub struct HostFacts {
    /// The verdict, or the kind of the error.
    pub outcome: Option<String>,
    /// A text such as "8x H100 80GB HBM3".
    pub gpus: Option<String>,
    pub driver: Option<String>,
    /// The keys are the names of packages.
    pub versions: BTreeMap<String, String>,
    /// Every speed that was measured, by the name of its check, or of its model and precision.
    pub(super) speeds: BTreeMap<String, f64>,
}

impl HostFacts {
    /// Returns the speed of the `matmul` check.
    pub fn tflops(&self) -> Option<f64> {
        self.speeds.get("matmul").copied()
    }

    pub(super) fn from_result(result: &Value) -> Self {
        let mut facts = Self {
            outcome: text(&result["error"]["kind"]).or_else(|| text(&result["verdict"])),
            ..Self::default()
        };
        // These are the host files of `detect` and `doctor`.
        for host in [result, &result["host"]] {
            if let Some(gpus) = host["gpus"].as_array() {
                facts.gpus = Some(describe_gpus(gpus));
                facts.driver = text(&host["driver"]);
            }
        }
        facts.read_versions(&result["packages"]);
        facts.set_version("torch", &result["torch"]["version"]);
        for check in items(&result["checks"]) {
            facts.read_check(check);
        }
        if result["environment"].is_object() {
            facts.read_benchmark(result);
        }
        facts
    }

    fn read_versions(&mut self, packages: &Value) {
        for package in items(packages) {
            if let (Some(name), Some(version)) = (text(&package["name"]), text(&package["version"]))
            {
                self.versions.entry(name).or_insert(version);
            }
        }
    }

    fn read_check(&mut self, check: &Value) {
        let metrics = &check["metrics"];
        match check["id"].as_str() {
            Some("device") if metrics["devices"].is_array() => {
                self.gpus = Some(describe_gpus(items(&metrics["devices"])));
                self.driver = text(&metrics["driver"]);
                // This version includes the build.
                self.set_version("torch", &metrics["torch"]);
            }
            Some("libraries") => self.read_versions(&metrics["libraries"]),
            Some("matmul") => self.add_speed("matmul", &metrics["tflops"]),
            Some("bandwidth") => self.add_speed("bandwidth", &metrics["gbps"]),
            _ => {}
        }
    }

    fn add_speed(&mut self, name: &str, speed: &Value) {
        if let Some(speed) = speed.as_f64() {
            self.speeds.insert(name.to_owned(), speed);
        }
    }

    /// Replaces any version that is known already.
    fn set_version(&mut self, name: &str, version: &Value) {
        if let Some(version) = text(version) {
            self.versions.insert(name.to_owned(), version);
        }
    }

    fn read_benchmark(&mut self, record: &Value) {
        let environment = &record["environment"];
        let gpus = record["gpus"].as_u64().unwrap_or(1) as usize;
        self.gpus = text(&environment["device"]).map(|name| with_count(&name, gpus));
        self.driver = text(&environment["driver"]);
        if let Some(packages) = environment["packages"].as_object() {
            for (name, version) in packages {
                self.set_version(name, version);
            }
        }
        self.set_version("torch", &environment["torch"]);
        for result in items(&record["results"]) {
            if let Some(model) = result["model"].as_str()
                && let Some(precision) = result["precision"].as_str()
            {
                self.add_speed(&format!("{model} in {precision}"), &result["throughput"]);
            }
        }
    }
}

fn describe_gpus(gpus: &[Value]) -> String {
    match gpus.first() {
        Some(gpu) => with_count(gpu["name"].as_str().unwrap_or("GPU"), gpus.len()),
        None => "CPU".into(),
    }
}

fn with_count(name: &str, count: usize) -> String {
    let name = name.trim_start_matches("NVIDIA ");
    if count > 1 {
        format!("{count}x {name}")
    } else {
        name.to_owned()
    }
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
