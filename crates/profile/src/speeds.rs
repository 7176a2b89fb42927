//! What a healthy GPU measures. The figures and their sources are in `configs/gpus.toml`.

use std::sync::LazyLock;

use serde::Deserialize;

/// torch names a MIG slice after its card, as in "A100-SXM4-80GB MIG 3g.40gb".
const MIG_MARKER: &str = " MIG ";

/// The usual speeds of one model of GPU.
#[derive(Deserialize)]
pub struct Figures {
    /// The model's name with its article, as in "an H200".
    pub label: String,
    /// The names that torch reports for it, without the vendor.
    names: Vec<String>,
    /// The maker's figure for dense bf16, in TFLOPS.
    peak: Option<f64>,
    /// The lowest and the highest reported speed of a large dense bf16 matmul.
    pub tflops: [f64; 2],
    /// The matmul's speed over several seconds, where that is known to lie below the range.
    pub sustained: Option<f64>,
    /// The lowest and the highest reported speed of the GPU's memory, in GB/s.
    pub gbps: Option<[f64; 2]>,
    /// Advice for a GPU of this model that falls short.
    pub if_slow: Option<String>,
}

#[derive(Deserialize)]
struct SpeedTable {
    #[serde(rename = "gpu")]
    models: Vec<Figures>,
}

static TABLE: LazyLock<SpeedTable> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../configs/gpus.toml")).expect("the embedded table is valid")
});

/// Returns the figures for the GPU that torch calls `name`.
///
/// A MIG slice gets the figures of its whole card, and the caller says why it falls short of them.
pub fn for_gpu(name: &str) -> Option<&'static Figures> {
    let card = match name.split_once(MIG_MARKER) {
        Some((card, _slice)) => card,
        None => name,
    };
    let model = card
        .trim_start_matches("NVIDIA ")
        .trim_start_matches("AMD ");
    TABLE
        .models
        .iter()
        .find(|figures| figures.names.iter().any(|known| known == model))
}

/// Returns the maker's figure for dense bf16. There is none for a MIG slice.
pub fn peak_tflops(name: &str) -> Option<f64> {
    if name.contains(MIG_MARKER) {
        return None;
    }
    for_gpu(name)?.peak
}

#[cfg(test)]
mod tests {
    use super::*;

    fn label(name: &str) -> Option<&'static str> {
        Some(&for_gpu(name)?.label)
    }

    #[test]
    fn only_a_whole_name_matches() {
        assert_eq!(label("NVIDIA GH200 480GB"), Some("a GH200"));
        assert_eq!(label("A100-SXM4-80GB MIG 3g.40gb"), Some("an A100 80GB"));
        assert_eq!(label("NVIDIA GeForce RTX 4090 Laptop GPU"), None);
    }
}
