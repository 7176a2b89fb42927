//! The models in `configs/models.toml`, and the batch size that fits a GPU.

use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use torchup_base::text::some_of;
use torchup_base::{Error, ErrorKind, Result};

/// The batch sizes in the table are for a GPU with this much memory.
const REFERENCE_GIB: f64 = 80.0;

static MODEL_TABLE: LazyLock<ModelTable> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../configs/models.toml"))
        .expect("the embedded table is valid")
});

#[derive(Deserialize)]
struct ModelTable {
    model: Vec<Model>,
}

/// A model that the benchmark can train.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Model {
    pub name: String,
    /// The unit of its throughput, such as `images/s`.
    pub unit: String,
    /// The batch sizes on the reference GPU: first in fp32, then in 16 bits.
    batch: [u32; 2],
    /// The memory that the weights and the optimiser take, whatever the batch size.
    fixed_gib: f64,
    /// A batch size of at least this is rounded down to a multiple of it.
    multiple: u32,
}

/// The floating-point format that a model is trained in.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema,
)]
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

pub(crate) fn all_models() -> &'static [Model] {
    &MODEL_TABLE.model
}

pub(crate) fn find_model(name: &str) -> Option<&'static Model> {
    all_models().iter().find(|model| model.name == name)
}

/// Returns the models with these names in the table's order, or all models if there are no names.
pub fn select_models(names: &[String]) -> Result<Vec<&'static Model>> {
    for name in names {
        if find_model(name).is_none() {
            let known = all_models().iter().map(|model| &model.name);
            return Err(Error::bad_input(
                ErrorKind::BadArguments,
                format!("there is no model `{name}`"),
                format!("the models are {}", some_of(known, 20, ", ")),
            ));
        }
    }
    let selected = all_models()
        .iter()
        .filter(|model| names.is_empty() || names.contains(&model.name));
    Ok(selected.collect())
}

impl Model {
    /// Returns the batch size for one GPU with this much memory.
    pub(crate) fn batch_size(&self, precision: Precision, memory_mib: u64) -> u32 {
        let reference_size = match precision {
            Precision::Fp32 => self.batch[0],
            Precision::Fp16 | Precision::Bf16 => self.batch[1],
        };
        // The driver keeps a little of the memory, so rounding gives the card's nominal size.
        let memory_gib = (memory_mib as f64 / 1024.0).round();
        let share = (memory_gib - self.fixed_gib) / (REFERENCE_GIB - self.fixed_gib);
        let size = (f64::from(reference_size) * share) as u32;
        if size >= self.multiple {
            size - size % self.multiple
        } else {
            size.max(1)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns a model's batch sizes in fp32 and in fp16.
    fn batch_sizes(name: &str, memory_mib: u64) -> [u32; 2] {
        let model = find_model(name).unwrap();
        [
            model.batch_size(Precision::Fp32, memory_mib),
            model.batch_size(Precision::Fp16, memory_mib),
        ]
    }

    #[test]
    fn an_80_gb_card_gets_the_reference_sizes_and_others_their_share() {
        assert_eq!(batch_sizes("resnet50", 81_559), [640, 1280]);
        assert_eq!(batch_sizes("bert_base_squad", 81_559), [172, 320]);
        assert_eq!(batch_sizes("bert_large_squad", 81_559), [64, 112]);
        assert_eq!(batch_sizes("resnet50", 24_564), [160, 352]);
        assert_eq!(batch_sizes("decoder", 4096), [1, 1]);
    }
}
