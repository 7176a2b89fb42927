//! The profiles that the docs show are valid.

use std::path::Path;

use torchup_profile::{Origin, Profile};

use crate::support::{ROOT, World};

#[test]
fn every_toml_block_is_a_profile() {
    let world = World::new();
    let pages =
        torchup_host::files::list(&Path::new(ROOT).join("docs")).into_iter().chain([Path::new(ROOT).join("README.md")]);
    let mut blocks = 0;
    for page in pages {
        for block in std::fs::read_to_string(&page).unwrap().split("```toml\n").skip(1) {
            let file = world.write("profile.toml", block.split("```").next().unwrap());
            Profile::load(&Origin::File(file)).unwrap_or_else(|error| panic!("{}: {error}", page.display()));
            blocks += 1;
        }
    }
    assert!(blocks > 0);
}
