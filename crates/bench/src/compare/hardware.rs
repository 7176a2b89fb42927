//! Reads from a row's name which GPUs it ran on.

/// These words are part of a model's name. Any other word before a model such as `H100` names a vendor.
const SERIES: [&str; 4] = ["GTX", "Quadro", "RTX", "Titan"];
/// Lambda calls a B200 192 GB and torchup 179, so sizes as close as that are one model's.
const SAME_MEMORY_FROM: f64 = 0.9;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Hardware {
    pub(super) gpus: u32,
    /// The model, such as `H100` or `RTX 6000 Ada`.
    model: String,
    pub(super) memory_gb: Option<u32>,
    /// `SXM`, `PCIe` or `NVL`, if the name says.
    connection: Option<&'static str>,
}

impl Hardware {
    /// Reads a name such as `ODC_8xH100_80GB_SXM5_host_v2`, or an older one such as
    /// `2x A100 80GB PCIe`. Returns `None` for a name in neither form.
    pub(super) fn from_row_name(name: &str) -> Option<Self> {
        if name.contains("_v2") {
            Self::from_joined_name(name)
        } else {
            Self::from_spaced_name(name)
        }
    }

    fn from_joined_name(name: &str) -> Option<Self> {
        let mut words = name.split('_');
        // A bare count, as in `LambdaOD_8x_Texas_1xH100`, is that of the instance's type.
        let (gpus, model) =
            words.find_map(|word| split_count(word).filter(|(_, model)| !model.is_empty()))?;
        let memory_gb = words.next().and_then(parse_memory);
        Some(Self {
            gpus,
            model: model.to_owned(),
            memory_gb,
            connection: words.next().and_then(parse_connection),
        })
    }

    fn from_spaced_name(name: &str) -> Option<Self> {
        let mut words: Vec<&str> = name.split_whitespace().collect();
        let mut gpus = 1;
        // The count may follow a vendor, and may be joined to the model, as in `Dell 4xV100`.
        if let Some(position) = words.iter().position(|word| split_count(word).is_some()) {
            (gpus, words[position]) = split_count(words[position])?;
            words.drain(..position);
            words.retain(|word| !word.is_empty());
        }
        // Without a size of memory, nothing shows that the words name a GPU.
        let position = words.iter().position(|word| parse_memory(word).is_some())?;
        let before = &words[..position];
        let series = before.iter().position(|word| SERIES.contains(word));
        let model_start = series.unwrap_or(position.saturating_sub(1));
        Some(Self {
            gpus,
            model: before[model_start..].join(" "),
            memory_gb: parse_memory(words[position]),
            connection: words.get(position + 1).copied().and_then(parse_connection),
        })
    }

    /// Says whether `text` is the end of the model's name but not all of it, as `H200` is of `GH200`.
    pub(super) fn model_only_ends_with(&self, text: &str) -> bool {
        let model = self.model.to_lowercase();
        let start = model.strip_suffix(&text.to_lowercase());
        start.is_some_and(|start| start.ends_with(char::is_alphabetic))
    }

    pub(super) fn is_like(&self, other: &Self) -> bool {
        let has_same_memory = match (self.memory_gb, other.memory_gb) {
            (Some(a), Some(b)) => f64::from(a.min(b)) >= f64::from(a.max(b)) * SAME_MEMORY_FROM,
            (a, b) => a == b,
        };
        self.gpus == other.gpus
            && self.model == other.model
            && self.connection == other.connection
            && has_same_memory
    }

    /// Returns a text such as "8x H100 80GB SXM".
    pub(super) fn describe(&self) -> String {
        let mut text = format!("{}x {}", self.gpus, self.model);
        if let Some(gb) = self.memory_gb {
            text += &format!(" {gb}GB");
        }
        if let Some(connection) = self.connection {
            text += &format!(" {connection}");
        }
        text
    }
}

/// Returns 8 and `H100` for `8xH100`.
fn split_count(text: &str) -> Option<(u32, &str)> {
    let (count, rest) = text.split_once('x')?;
    Some((count.parse().ok().filter(|count| *count > 0)?, rest))
}

fn parse_memory(word: &str) -> Option<u32> {
    word.strip_suffix("GB")?.parse().ok()
}

fn parse_connection(word: &str) -> Option<&'static str> {
    ["SXM", "PCIe", "NVL"]
        .into_iter()
        .find(|connection| word.starts_with(connection))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe(name: &str) -> Option<String> {
        Some(Hardware::from_row_name(name)?.describe())
    }

    #[test]
    fn both_forms_of_name_give_the_gpus() {
        for (name, expected) in [
            (
                "Cloud_8x_West_2xH100_80GB_SXM5_10-0-0-1_v2",
                "2x H100 80GB SXM",
            ),
            ("torchup_1xGH200_96GB_box_lambda-suite_v2", "1x GH200 96GB"),
            ("LambdaCloud 4xV100 16GB", "4x V100 16GB"),
            ("Vendor H100 80GB PCIe Gen5", "1x H100 80GB PCIe"),
            ("Vendor 8x H100 80GB SXM5", "8x H100 80GB SXM"),
            ("Vendor RTX A6000 48GB", "1x RTX A6000 48GB"),
        ] {
            assert_eq!(describe(name).as_deref(), Some(expected));
        }
        assert_eq!(describe("my box"), None);
    }
}
