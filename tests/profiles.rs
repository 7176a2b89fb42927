//! Reading profiles, good and bad.

use torchup_base::Settings;
use torchup_profile::{Origin, Profile, Requirement, tracks};

use crate::support::World;

fn load(origin: Origin) -> Profile {
    let settings = Settings::from_variables(&[]);
    crate::support::load_profile(&origin, &settings).unwrap()
}

fn load_track(name: &str) -> Profile {
    load(Origin::Track(name.into()))
}

/// Loads the file that `World::profile` writes.
fn load_file(world: &World) -> Profile {
    load(Origin::File(world.path("profile.toml")))
}

#[test]
fn every_track_loads_and_reads_back_from_its_own_toml() {
    let settings = Settings::from_variables(&[]);
    for name in tracks::names() {
        let track = load_track(name);
        let stored = track.to_toml().unwrap();
        let copy = Profile::from_toml(track.origin, None, &stored, &settings).unwrap();
        assert_eq!(copy.to_toml().unwrap(), stored);
        assert!(!tracks::description(name).unwrap().is_empty());
    }
}

/// The ids of checks are validated only in a file, so each track is loaded as one.
#[test]
fn every_track_names_only_checks_that_exist() {
    let world = World::new();
    for name in tracks::names() {
        world.profile(tracks::text(name).unwrap());
        assert_eq!(load_file(&world).verify, load_track(name).verify);
    }
}

#[test]
fn a_printed_track_is_a_profile() {
    let world = World::new();
    world.profile(&world.torchup(&["tracks", "gh200"]).succeeds().stdout);
    assert_eq!(
        load_file(&world).to_toml().unwrap(),
        load_track("gh200").to_toml().unwrap()
    );
    assert_eq!(
        world.torchup(&["tracks", "--json"]).json()["tracks"][0]["name"],
        "cpu"
    );
}

#[test]
fn tables_merge_and_lists_merge_by_name() {
    let world = World::new();
    world.write(
        "team/base.toml",
        r#"
        extends = "gh200"
        packages = ["PyYAML==6.0", "rich"]
        [torch]
        build = "cu126"
        "#,
    );
    world.profile(
        r#"
        extends = "team/base.toml"
        [torch]
        version = "2.11"
        [[extension]]
        name = "grouped-gemm"
        env = { A = "1" }
        "#,
    );
    let profile = load_file(&world);
    assert_eq!(profile.name(), "gh200");
    insta::assert_snapshot!(profile.to_toml().unwrap(), @r#"
    python = "3.12"
    python_prefer = "3.12"
    packages = ["numpy", "tokenizers", "pyarrow", "transformers==5.17.0", "PyYAML==6.0", "rich"]

    [torch]
    version = "2.11.0"
    build = "cu126"
    device = "cuda"

    [[extension]]
    name = "grouped_gemm"
    cuda = true
    torch = "<2.14"

    [extension.source]
    package = "grouped_gemm==0.3.0"

    [extension.env]
    A = "1"
    GROUPED_GEMM_CUTLASS = "1"

    [verify]
    require = ["bf16", "compile", "varlen_attn", "grouped_mm"]
    command = []

    [container]
    image = "nvcr.io/nvidia/pytorch:26.06-py3"
    args = ["--ipc=host", "--ulimit=memlock=-1", "--ulimit=stack=67108864"]
    "#);
}

#[test]
fn a_file_as_windows_saves_it_reads_like_a_clean_one() {
    let world = World::new();
    let text = "extends = \"cpu\"\npackages = [\n  \"rich\",\n]\n";
    world.profile(text);
    let clean = load_file(&world).to_toml().unwrap();

    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf8 = windows.as_bytes().to_vec();
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [utf8, utf16] {
        world.write("profile.toml", bytes);
        assert_eq!(load_file(&world).to_toml().unwrap(), clean);
    }
}

#[test]
fn a_mistake_is_named_with_its_file_and_line() {
    let world = World::new();
    let extension = "[[extension]]\nname = \"x\"\n";
    // Each case is a profile, the line of its mistake, and some words of the message.
    let cases = [
        ("\npakages = []", 2, "did you mean `packages`?"),
        (
            "[torch]\nverison = \"2.13.0\"",
            2,
            "did you mean `version`?",
        ),
        ("python = 3.12", 1, "in quotes"),
        ("python = \"three\"", 1, "neither a Python version"),
        ("python = \"2.7\"", 1, "no Python from 3.8 on"),
        (
            "extends = \"cpu\"\npython = \"3.9\"",
            2,
            "no wheels for Python 3.9",
        ),
        ("packages = \"numpy\"", 1, "expected a list"),
        (
            "packages = [\n\"a\",\n\"b===\",\n]",
            3,
            "not a valid requirement",
        ),
        ("packages = [\"numpy-\"]", 1, "not a valid requirement"),
        ("packages = [\"a[b-]\"]", 1, "not a valid requirement"),
        ("packages = [\"\"]", 1, "not a valid requirement"),
        (
            "\n\npackages = [\"--index-url=x\"]",
            3,
            "cannot begin with `-`",
        ),
        ("packages = [\"a\\n-e .\"]", 1, "not one line"),
        ("[torch]\nversion = \"latest\"", 2, "not one version"),
        ("[torch]\nversion = \"2.13.0+cpu\"", 2, "names a build"),
        ("[torch]\nversion = \">=two\"", 2, "not a range"),
        (
            "[torch]\nversion = \"2.13.0\"\nbuild = \"cuda\"",
            3,
            "not a torch build",
        ),
        (extension, 1, "has no source"),
        (
            &format!("{extension}source = {{ git = \"u\" }}"),
            3,
            "`git` with `rev`",
        ),
        (
            &format!("{extension}source = {{ git = \"--upload-pack=x\", rev = \"a\" }}"),
            3,
            "begin with `-`",
        ),
        (
            &format!("{extension}source = {{ package = \"-x\" }}"),
            3,
            "begin with `-`",
        ),
        (
            &format!("{extension}source = {{ path = \".\" }}\nenv = {{ A = 1 }}"),
            4,
            "expected a string",
        ),
        ("[[extension]]\nname = \"../x\"", 2, "not a package name"),
        ("\nextends = \"gh2000\"", 2, "neither a track nor a file"),
        ("extends = \"profile.toml\"", 1, "cycle"),
        ("[verify]\nchecks = [\"trian\"]", 2, "did you mean `train`?"),
        (
            "\n[[verify.command]]\nid = \"train\"\nrun = [\"x\"]",
            2,
            "cannot be the id",
        ),
        (
            "[[verify.command]]\nid = \"x\"\nrun = []",
            1,
            "names no program",
        ),
        ("\n", 1, "is empty"),
        ("format = 2", 1, "format 1, not 2"),
        ("\n\npackages = [", 3, "unclosed"),
    ];
    for (toml, line, words) in cases {
        world.profile(toml);
        world
            .up()
            .fails(2, "bad-profile")
            .says(&format!("profile.toml:{line}: "))
            .says(words);
    }
    assert!(!world.venv.exists());
}

#[test]
fn limits_are_enforced() {
    let world = World::new();
    world.profile(&"# padding\n".repeat(110_000));
    world.up().fails(2, "bad-profile").says("1 MiB");

    for level in 1..=16 {
        let text = format!("extends = \"{}.toml\"", level + 1);
        world.write(format!("{level}.toml"), text);
    }
    world.profile("extends = \"1.toml\"");
    world.write("16.toml", "");
    world.up().fails(2, "bad-profile").says("16 levels");
    world.write("15.toml", "");
    world.up_and(&["--dry-run"]).succeeds();
    world.write("15.toml", "extends = \"3.toml\"");
    world
        .up()
        .fails(2, "bad-profile")
        .says("15.toml:1: `extends` makes a cycle");
}

/// A linear congruential generator, which gives the same numbers on every run.
struct Random {
    state: u64,
}

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.state = self
            .state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        // The low bits of such a generator repeat too soon.
        (self.state >> 33) as usize % limit
    }
}

#[test]
fn no_requirement_makes_the_parser_panic() {
    let pieces = [
        "a", "B", "1", "-", "_", ".", "[", "]", ",", ";", "@", " ", "==", "~=", "*", "(", ")", "'",
        "é", "extra", "in", "file:///", "+",
    ];
    let mut random = Random { state: 1 };
    let mut accepted = 0;
    for _ in 0..200_000 {
        let mut text = String::new();
        for _ in 0..=random.below(8) {
            text.push_str(pieces[random.below(pieces.len())]);
        }
        if text.parse::<Requirement>().is_ok() {
            accepted += 1;
        }
    }
    // If nearly all were refused, the parser itself would hardly have been tried.
    assert!(accepted > 1000);
}
