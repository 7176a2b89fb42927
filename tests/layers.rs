//! Crates depend one way, as docs/architecture.md draws it.

use std::path::Path;

use crate::support::ROOT;

/// From the bottom up. Each crate may use only those of the layers beneath its own.
const LAYERS: [&[&str]; 5] = [
    &["base"],
    &["host"],
    &["profile"],
    &["failures"],
    &["bench", "diagnose", "launch", "provision", "verify"],
];

#[test]
fn no_crate_depends_on_its_own_layer_or_a_higher_one() {
    let layer_of = |name: &str| {
        LAYERS
            .iter()
            .position(|layer| layer.contains(&name))
            .expect(name)
    };
    for name in LAYERS.concat() {
        let manifest =
            std::fs::read_to_string(Path::new(ROOT).join("crates").join(name).join("Cargo.toml"))
                .unwrap();
        let used = manifest
            .lines()
            .filter_map(|line| line.strip_prefix("torchup-")?.split(['.', ' ']).next());
        for other in used.filter(|&other| other != "mutate") {
            assert!(
                layer_of(other) < layer_of(name),
                "{name} depends on {other}"
            );
        }
    }
}
