//! A row's name: `TYPE_NxGPU_host_v2`.

use torchup_base::{dirs, redact};
use torchup_host::{Gpu, resources};

use crate::Plan;

/// Tells our rows from those of Lambda's own benchmark.
pub(crate) const MARK: &str = "torchup";

/// `gpu` is `None` on the CPU.
pub(crate) fn of_row(plan: &Plan, gpu: Option<&Gpu>) -> String {
    let kind = dirs::env_text("NAME_TYPE").unwrap_or(MARK.into());
    let device = dirs::env_text("NAME_GPU")
        .or(gpu.map(of_gpu))
        .unwrap_or("CPU".into());
    let host = resources::host_name();
    let marks = [
        (!kind.contains(MARK), MARK),
        (plan.compile, "compiled"),
        (plan.tiny, "tiny"),
    ];
    let marks: String = marks
        .iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, mark)| format!("_{mark}"))
        .collect();
    redact(&format!(
        "{kind}_{}x{device}_{}{marks}_v2",
        plan.gpus,
        host.split('.').next().unwrap_or_default()
    ))
}

/// The type, the memory, and the connection where the name tells it.
fn of_gpu(gpu: &Gpu) -> String {
    let name = gpu.name.as_deref().unwrap_or("GPU");
    let words: Vec<_> = name
        .split([' ', '-'])
        .filter(|word| {
            ![
                "NVIDIA",
                "GeForce",
                "Tesla",
                "AMD",
                "Instinct",
                "Generation",
            ]
            .contains(word)
        })
        .collect();
    let is_detail = |word: &&str| {
        word.ends_with("GB")
            || ["SXM", "PCI", "HBM", "NVL", "144G"]
                .iter()
                .any(|start| word.starts_with(start))
    };
    let kind: String = words
        .iter()
        .copied()
        .take_while(|word| !is_detail(word))
        .collect();
    let stated = words.iter().find(|word| {
        ["SXM", "PCI", "NVL"]
            .iter()
            .any(|start| word.starts_with(start))
    });
    // These two name their connection only where it is another.
    let connection = stated
        .map(|word| word.replace("PCIE", "PCIe"))
        .or(["H100", "H200"]
            .contains(&kind.as_str())
            .then(|| "SXM".into()));
    let memory = gpu
        .memory_mib
        .map(|mib| format!("{:.0}GB", mib as f64 / 1024.0));
    [Some(kind), memory, connection]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join("_")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_gpu_is_named_by_its_type_memory_and_connection() {
        for (name, mib, expected) in [
            ("NVIDIA GH200 480GB", 97_871, "GH200_96GB"),
            ("NVIDIA H100 80GB HBM3", 81_559, "H100_80GB_SXM"),
            ("NVIDIA H100 PCIe", 81_559, "H100_80GB_PCIe"),
            ("NVIDIA A100-SXM4-40GB", 40_960, "A100_40GB_SXM4"),
            ("NVIDIA GeForce RTX 4090", 24_564, "RTX4090_24GB"),
        ] {
            assert_eq!(
                super::of_gpu(&torchup_host::Gpu {
                    name: Some(name.into()),
                    memory_mib: Some(mib),
                    ..Default::default()
                }),
                expected
            );
        }
    }
}
