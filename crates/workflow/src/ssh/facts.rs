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
    /// The speed of the `matmul` check.
    pub tflops: Option<f64>,
    /// Every speed that was measured, by the name of its check, or of its model and precision.
    pub(super) speeds: BTreeMap<String, f64>,
}

impl HostFacts {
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
        if let Some(version) = text(&result["torch"]["version"]) {
            facts.versions.insert("torch".into(), version);
        }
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
                if let Some(version) = text(&metrics["torch"]) {
                    self.versions.insert("torch".into(), version);
                }
            }
            Some("libraries") => self.read_versions(&metrics["libraries"]),
            Some("matmul") => {
                self.tflops = metrics["tflops"].as_f64();
                self.speeds
                    .extend(self.tflops.map(|speed| ("matmul".into(), speed)));
            }
            Some("bandwidth") => {
                let speed = metrics["gbps"].as_f64();
                self.speeds
                    .extend(speed.map(|speed| ("bandwidth".into(), speed)));
            }
            _ => {}
        }
    }

    fn read_benchmark(&mut self, record: &Value) {
        let environment = &record["environment"];
        let gpus = record["gpus"].as_u64().unwrap_or(1) as usize;
        self.gpus = text(&environment["device"]).map(|name| with_count(&name, gpus));
        self.driver = text(&environment["driver"]);
        for (name, version) in environment["packages"].as_object().into_iter().flatten() {
            self.versions
                .extend(text(version).map(|version| (name.clone(), version)));
        }
        if let Some(version) = text(&environment["torch"]) {
            self.versions.insert("torch".into(), version);
        }
        for result in items(&record["results"]) {
            if let Some(model) = result["model"].as_str()
                && let Some(precision) = result["precision"].as_str()
                && let Some(speed) = result["throughput"].as_f64()
            {
                self.speeds.insert(format!("{model} in {precision}"), speed);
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
