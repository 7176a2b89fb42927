//! Names a run's row in the tables, in the form `TYPE_NxGPU_host_v2` that Lambda's tables use.

use torchup_base::{Settings, strip_credentials};
use torchup_host::{Gpu, resources};

use crate::models::Workload;
use crate::options::BenchOptions;

/// This word is in the name of each of torchup's rows, to tell them from those of Lambda's
/// own benchmark.
pub(crate) const TORCHUP_MARK: &str = "torchup";

/// This word is in the name of each row of `--suite lambda`. A plain "lambda" could be a host's name.
pub(crate) const SUITE_MARK: &str = "lambda-suite";

/// These words of a GPU's name are left out of a row's name.
const BRAND_WORDS: &[&str] = &[
    "NVIDIA",
    "GeForce",
    "Tesla",
    "AMD",
    "Instinct",
    "Generation",
];
const CONNECTION_PREFIXES: &[&str] = &["SXM", "PCI", "NVL"];
const MEMORY_PREFIXES: &[&str] = &["HBM", "144G"];

/// Returns the name of this run's row. `gpu` is `None` when it runs on the CPU.
pub(crate) fn row_name(settings: &Settings, options: &BenchOptions, gpu: Option<&Gpu>) -> String {
    let system_type = settings.text("NAME_TYPE").unwrap_or(TORCHUP_MARK);
    let device = match (settings.text("NAME_GPU"), gpu) {
        (Some(name), _) => name.to_owned(),
        (None, Some(gpu)) => gpu_label(gpu),
        (None, None) => "CPU".to_owned(),
    };
    let devices = format!("{}x{device}", options.gpus);
    let host_name = resources::host_name();
    let short_host_name = host_name.split('.').next().unwrap_or_default();

    let mut parts = vec![system_type, &devices, short_host_name];
    if !system_type.contains(TORCHUP_MARK) {
        parts.push(TORCHUP_MARK);
    }
    if options.workload == Workload::Lambda {
        parts.push(SUITE_MARK);
    }
    if options.compile {
        parts.push("compiled");
    }
    if options.tiny {
        parts.push("tiny");
    }
    parts.push("v2");
    strip_credentials(&parts.join("_"))
}

/// Returns a label such as `A100_40GB_SXM4`: the model, the memory, and the connection if the GPU's
/// name tells it.
pub(crate) fn gpu_label(gpu: &Gpu) -> String {
    let name = gpu.name.as_deref().unwrap_or("GPU");
    let words: Vec<&str> = name
        .split([' ', '-'])
        .filter(|word| !BRAND_WORDS.contains(word))
        .collect();
    let mut model = String::new();
    for word in &words {
        if names_memory(word) || names_connection(word) {
            break;
        }
        model.push_str(word);
    }

    let mut parts = vec![model.clone()];
    if let Some(memory_mib) = gpu.memory_mib {
        parts.push(format!("{:.0}GB", memory_mib as f64 / 1024.0));
    }
    if let Some(connection) = words.iter().find(|word| names_connection(word)) {
        parts.push(connection.replace("PCIE", "PCIe"));
    } else if model == "H100" || model == "H200" {
        // The names of these two mention the connection only if it is not SXM.
        parts.push("SXM".to_owned());
    }
    parts.join("_")
}

fn names_connection(word: &str) -> bool {
    starts_with_any(word, CONNECTION_PREFIXES)
}

fn names_memory(word: &str) -> bool {
    word.ends_with("GB") || starts_with_any(word, MEMORY_PREFIXES)
}

fn starts_with_any(word: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| word.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn label(name: &str, memory_mib: u64) -> String {
        gpu_label(&Gpu {
            name: Some(name.to_owned()),
            memory_mib: Some(memory_mib),
            ..Gpu::default()
        })
    }

    #[test]
    fn a_gpu_is_named_by_its_type_memory_and_connection() {
        assert_eq!(label("NVIDIA GH200 480GB", 97_871), "GH200_96GB");
        assert_eq!(label("NVIDIA H100 80GB HBM3", 81_559), "H100_80GB_SXM");
        assert_eq!(label("NVIDIA H100 PCIe", 81_559), "H100_80GB_PCIe");
        assert_eq!(label("NVIDIA A100-SXM4-40GB", 40_960), "A100_40GB_SXM4");
        assert_eq!(label("NVIDIA GeForce RTX 4090", 24_564), "RTX4090_24GB");
    }
}
