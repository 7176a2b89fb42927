//! `configs/gpus.toml`: what a healthy GPU measures.

use std::sync::LazyLock;

use serde::Deserialize;

#[derive(Deserialize)]
pub struct Figures {
    /// With its article, as in "an H200".
    pub label: String,
    names: Vec<String>,
    peak: Option<f64>,
    pub tflops: [f64; 2],
    pub sustained: Option<f64>,
    pub gbps: Option<[f64; 2]>,
    pub if_slow: Option<String>,
}

#[derive(Deserialize)]
struct Table {
    gpu: Vec<Figures>,
}

/// A MIG slice has its whole card's figures; the caller says why it falls short of them.
pub fn for_gpu(name: &str) -> Option<&'static Figures> {
    static TABLE: LazyLock<Table> = LazyLock::new(|| {
        toml::from_str(include_str!("../../../configs/gpus.toml"))
            .expect("the embedded table is valid")
    });
    let card = name
        .split(" MIG ")
        .next()?
        .trim_start_matches("NVIDIA ")
        .trim_start_matches("AMD ");
    TABLE
        .gpu
        .iter()
        .find(|figures| figures.names.iter().any(|known| known == card))
}

/// The maker's figure for dense bf16. A MIG slice has none.
pub fn peak_tflops(name: &str) -> Option<f64> {
    for_gpu(name).filter(|_| !name.contains(" MIG "))?.peak
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_whole_name_matches() {
        let label = |name| super::for_gpu(name).map(|figures| figures.label.as_str());
        assert_eq!(label("NVIDIA GH200 480GB"), Some("a GH200"));
        assert_eq!(label("A100-SXM4-80GB MIG 3g.40gb"), Some("an A100 80GB"));
        assert_eq!(label("NVIDIA GeForce RTX 4090 Laptop GPU"), None);
    }
}
