//! Reading profiles, good and bad.

use torchup_profile::{Origin, Profile, tracks};

use crate::support::World;

fn load(world: &World) -> Profile {
    Profile::load(
        &Origin::File(world.path("profile.toml")),
        &torchup_base::Settings::from_variables(&[]),
        &torchup_verify::builtin_check_ids(),
    )
    .unwrap()
}

#[test]
fn every_track_loads_and_reads_back_from_its_own_toml() {
    for name in tracks::names() {
        let track = Profile::load(
            &Origin::Track(name.into()),
            &torchup_base::Settings::from_variables(&[]),
            &torchup_verify::builtin_check_ids(),
        )
        .unwrap();
        let copy = Profile::from_toml(
            track.origin.clone(),
            None,
            &track.to_toml().unwrap(),
            &torchup_base::Settings::from_variables(&[]),
        )
        .unwrap();
        assert_eq!(copy.to_toml().unwrap(), track.to_toml().unwrap());
        assert!(!tracks::description(name).unwrap().is_empty());
    }
}

#[test]
fn a_printed_track_is_a_profile() {
    let world = World::new();
    world.profile(&world.torchup(&["tracks", "gh200"]).succeeds().stdout);
    assert_eq!(
        load(&world).to_toml().unwrap(),
        Profile::load(
            &Origin::Track("gh200".into()),
            &torchup_base::Settings::from_variables(&[]),
            &torchup_verify::builtin_check_ids()
        )
        .unwrap()
        .to_toml()
        .unwrap()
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
        "extends = \"gh200\"\npackages = [\"PyYAML==6.0\", \"rich\"]\n[torch]\nbuild = \"cu126\"",
    );
    world.profile("extends = \"team/base.toml\"\n[torch]\nversion = \"2.11\"\n[[extension]]\nname = \"grouped-gemm\"\nenv = { A = \"1\" }");
    assert_eq!(load(&world).name(), "gh200");
    insta::assert_snapshot!(load(&world).to_toml().unwrap(), @r#"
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
    let clean = load(&world).to_toml().unwrap();
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for bytes in [
        windows.clone().into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        world.write("profile.toml", bytes);
        assert_eq!(load(&world).to_toml().unwrap(), clean);
    }
}

#[test]
fn a_mistake_is_named_with_its_file_and_line() {
    let world = World::new();
    let extension = "[[extension]]\nname = \"x\"\n";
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
        ("\n[torch]\nbuild = \"cu126\"", 2, "has no version"),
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

    (1..=16).for_each(|level| {
        drop(world.write(
            format!("{level}.toml"),
            format!("extends = \"{}.toml\"", level + 1),
        ))
    });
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

#[test]
fn no_requirement_makes_the_parser_panic() {
    let pieces = [
        "a", "B", "1", "-", "_", ".", "[", "]", ",", ";", "@", " ", "==", "~=", "*", "(", ")", "'",
        "é", "extra", "in", "file:///", "+",
    ];
    let mut state = 1_u64;
    let mut next = move || {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (state >> 33) as usize
    };
    let texts = (0..200_000).map(|_| {
        (0..=next() % 8)
            .map(|_| pieces[next() % pieces.len()])
            .collect::<String>()
    });
    assert!(
        texts
            .filter(|text| text.parse::<torchup_profile::Requirement>().is_ok())
            .count()
            > 1000
    );
}
