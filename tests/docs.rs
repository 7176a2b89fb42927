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

/// The parser lists its keys when it meets one that it does not know.
fn assert_keys_match(world: &World, schema: &serde_json::Value, wrap: &dyn Fn(&str) -> String) {
    let file = world.write("profile.toml", wrap("zzz = 1"));
    let error = Profile::load(&Origin::File(file)).unwrap_err();
    let properties = schema["properties"].as_object().unwrap();
    assert_eq!(error.fix, format!("the keys here are {}", Vec::from_iter(properties.keys().cloned()).join(", ")));
    for (key, value) in properties {
        if value["properties"].is_object() {
            assert_keys_match(world, value, &|inner| wrap(&format!("{key} = {{ {inner} }}")));
        } else if value["items"]["properties"].is_object() {
            assert_keys_match(world, &value["items"], &|inner| wrap(&format!("{key} = [{{ {inner} }}]")));
        }
    }
}

#[test]
fn the_schema_has_exactly_the_keys_of_a_profile() {
    assert_keys_match(
        &World::new(),
        &serde_json::from_str(include_str!("../docs/profile.schema.json")).unwrap(),
        &str::to_owned,
    );
}

#[test]
fn every_link_leads_to_a_page_and_a_heading() {
    let docs = Path::new(ROOT).join("docs");
    for page in torchup_host::files::list(&docs).into_iter().chain([Path::new(ROOT).join("README.md")]) {
        let text = std::fs::read_to_string(&page).unwrap();
        for link in
            text.split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|link| !link.contains(':'))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target =
                if file.is_empty() { Ok(text.clone()) } else { std::fs::read_to_string(page.with_file_name(file)) };
            let slug = |line: &str| {
                line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-").replace(['\'', '?', ','], "")
            };
            let has_it = |text: String| {
                anchor.is_empty() || text.lines().any(|line| line.starts_with('#') && slug(line) == anchor)
            };
            assert!(target.is_ok_and(has_it), "{}: {link}", page.display());
        }
    }
}
