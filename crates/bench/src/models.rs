//! `configs/models.toml`, and the batch that fits a GPU.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

const REFERENCE_GIB: f64 = 80.0;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Model {
    pub name: String,
    pub unit: String,
    batch: [u32; 2],
    fixed_gib: f64,
    multiple: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    Fp32,
    Fp16,
    Bf16,
}

impl Precision {
    pub const ALL: [Self; 3] = [Self::Fp32, Self::Fp16, Self::Bf16];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Fp32 => "fp32",
            Self::Fp16 => "fp16",
            Self::Bf16 => "bf16",
        }
    }
}

pub fn models() -> &'static [Model] {
    #[derive(Deserialize)]
    struct Table {
        model: Vec<Model>,
    }
    static TABLE: LazyLock<Table> = LazyLock::new(|| {
        toml::from_str(include_str!("../../../configs/models.toml"))
            .expect("the embedded table is valid")
    });
    &TABLE.model
}

impl Model {
    /// For each GPU.
    pub(crate) fn batch_size(&self, precision: Precision, memory_mib: u64) -> u32 {
        // A card is sold by its rounded size, of which the driver keeps a little.
        let share = ((memory_mib as f64 / 1024.0).round() - self.fixed_gib)
            / (REFERENCE_GIB - self.fixed_gib);
        let size =
            (f64::from(self.batch[usize::from(precision != Precision::Fp32)]) * share) as u32;
        if size >= self.multiple {
            size - size % self.multiple
        } else {
            size.max(1)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Precision::{Fp16, Fp32};

    #[test]
    fn an_80_gb_card_gets_the_reference_sizes_and_others_their_share() {
        let sizes = |mib| {
            Vec::from_iter(
                super::models()
                    .iter()
                    .map(|model| [Fp32, Fp16].map(|precision| model.batch_size(precision, mib))),
            )
        };
        assert_eq!(sizes(81_559)[..3], [[640, 1280], [172, 320], [64, 112]]);
        assert_eq!(sizes(24_564)[0], [160, 352]);
        assert_eq!(sizes(4096)[3], [1, 1]);
    }
}
