//! What each kind of file is read as.

use torchup_base::Settings;
use torchup_profile::Profile;

use super::helpers::*;
use crate::ProjectFile;

#[test]
fn a_folder_is_read_from_its_best_file() {
    let cases: [(&[(&str, &str)], &str); 5] = [
        (
            &[
                ("torchup.toml", ""),
                ("pyproject.toml", "project.dependencies = ['a']"),
            ],
            "torchup.toml",
        ),
        (
            &[
                ("pyproject.toml", "project.dependencies = ['a']"),
                ("requirements.txt", ""),
            ],
            "pyproject.toml",
        ),
        (
            &[("pyproject.toml", "[tool.ruff]"), ("requirements.txt", "")],
            "requirements.txt",
        ),
        (
            &[
                ("pyproject.toml", "project.name = 'a'"),
                ("environment.yml", ""),
            ],
            "environment.yml",
        ),
        (
            &[("pyproject.toml", "[tool.ruff]"), ("setup.py", "")],
            "setup.py",
        ),
    ];
    for (files, expected) in cases {
        assert!(
            ProjectFile::find(&Folder::new(files).path)
                .unwrap()
                .path
                .ends_with(expected)
        );
    }
}

#[test]
fn requirements_files_are_followed_with_their_options() {
    let folder = Folder::new(&[
        (
            "requirements.txt",
            "-r lists/base.txt  # the common ones\n--constraint=lists/limits.txt\n-r lists/base.txt\n\
             b==1.0 \\\n    --hash=sha256:aa \\\n    --hash=sha256:bb\n\
             -e git+https://a.example/c.git@1f#egg=c\nlib==${LIB_VERSION}\n\
             -i https://a.example/simple\n--find-links wheels\n--no-binary b",
        ),
        ("lists/base.txt", "a>=1; os_name == 'posix'\n-e ./local[x]"),
        ("lists/limits.txt", "z<2"),
        ("local/setup.py", ""),
    ]);
    assert_eq!(
        folder.packages(""),
        [
            "a>=1; os_name == 'posix'",
            "b==1.0",
            "c @ git+https://a.example/c.git@1f",
            "lib==3.1",
            "-e file:///HERE/local[x]"
        ]
    );
    let project = folder.read("", &h100()).unwrap().project.unwrap();
    assert_eq!(project.constraints[0].cite(), "`z<2` (lists/limits.txt:1)");
    assert_eq!(project.hashes["b==1.0"], ["sha256:aa", "sha256:bb"]);
    assert_has(
        &project.uv.to_string(),
        &[
            "https://a.example/simple",
            "default = true",
            "/wheels",
            "no-binary-package",
        ],
    );
}

#[test]
fn utf16_and_a_byte_order_mark_read_like_plain_text() {
    let folder = Folder::new(&[]);
    let text = "\u{feff}torch==2.9.1\r\nnumpy\r\n";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [utf16, text.into()] {
        folder.write("requirements.txt", bytes);
        assert_eq!(folder.packages(""), ["torch==2.9.1", "numpy"]);
    }
}

#[test]
fn a_conda_environment_becomes_packages_from_the_index() {
    let text = "name: e\nchannels: [pytorch]\ndependencies:\n  - python=3.10.4=h12_0\n  - pytorch::pytorch=2.1.2\n  \
                - pytorch-cuda=11.8\n  - numpy=1.26\n  - scipy >=1.1,<2\n  - mpi4py =*=site*\n  - matplotlib-base=3.8.0=py_0\n  \
                - libgcc-ng=11\n  - ffmpeg\n  - yarl!=1.*,<3\n  - tqdm\n  - pip\n  - pip:\n    - tqdm==4.0\n    - -r more.txt\n";
    let folder = Folder::new(&[("environment.yml", text), ("more.txt", "peft")]);
    assert_eq!(
        folder.packages(""),
        [
            "tqdm==4.0",
            "peft",
            "torch==2.1.2",
            "numpy==1.26.*",
            "scipy>=1.1,<2",
            "mpi4py",
            "matplotlib==3.8.0.*",
            "yarl!=1.*,<3"
        ]
    );
    assert_eq!(folder.read("", &h100()).unwrap().python.to_string(), "3.10");
    let plan = folder.plan(&h100());
    assert!(
        plan.starts_with("2.1.2 cu118; left out") && plan.ends_with("libgcc-ng, ffmpeg"),
        "{plan}"
    );
    assert_has(&folder.plan(&rtx5090()), &["environment.yml:5"]);
}

#[test]
fn a_script_has_its_metadata_in_comments() {
    let text = "# A licence.\n\n# /// script\n# requires-python = '>=3.12'\n# dependencies = [\n#   'torch<2.6',\n# ]\n#\n\
                # [tool.torchup.env]\n# A = '1'\n# ///\nprint()";
    let profile = Folder::new(&[("train.py", text)])
        .read("train.py", &h100())
        .unwrap();
    assert_eq!(profile.packages[0].cite(), "`torch<2.6` (train.py:6)");
    assert_eq!(
        (
            profile.python.to_string().as_str(),
            profile.env["A"].as_str()
        ),
        (">=3.12", "1")
    );
    assert!(!profile.project.unwrap().is_package);
}

#[test]
fn extras_and_groups_can_include_others() {
    let text = r#"
        [project]
        name = "My_Project"
        dependencies = ["a"]
        optional-dependencies = { one = ["b"], all = ["my-project[one]; os_name == 'posix'", "my-project[all]"], unused = ["?"] }
        [dependency-groups]
        dev = ["c"]
        lint = ["d", { include-group = "test" }]
        test = ["e"]
    "#;
    let mut folder = Folder::new(&[("pyproject.toml", text)]);
    assert_eq!(folder.packages(""), ["a", "c"]);
    folder.selection.extras = vec!["ALL".parse().unwrap()];
    folder.selection.groups = vec!["lint".parse().unwrap()];
    assert_eq!(
        folder.packages(""),
        ["a", "c", "b ; os_name == 'posix'", "d", "e"]
    );
}

#[test]
fn a_project_keeps_the_site_of_its_track_and_none_of_its_packages() {
    let text = "project = { name = 'p', dependencies = ['torch', 'a', 'b'] }\n\
                [tool.torchup]\nwithout = ['b']\ntorch.version = '2.12.0'\nverify.require = ['train']";
    let folder = Folder::new(&[("pyproject.toml", text)]);
    let mut host = gh200();
    host.gpus[0].name = Some("NVIDIA GH200".into());
    let profile = folder.read("", &host).unwrap();
    assert_eq!(profile.track.as_deref(), Some("gh200"));
    assert!(profile.extensions.is_empty() && profile.container.image.is_some());
    assert_eq!(profile.verify.require, ["train"]);
    assert_eq!(folder.packages(""), ["torch", "a"]);
    assert_eq!(folder.plan(&host), "2.12.0 cu130");
}

#[test]
fn a_uv_lock_gives_versions_and_commits() {
    let lock = r#"
        [[package]]
        name = "a"
        version = "1.0"
        source = { registry = "https://a.example" }
        resolution-markers = ["python_full_version < '3.11'"]
        [[package]]
        name = "a"
        version = "2.0"
        source = { registry = "https://a.example" }
        resolution-markers = ["python_full_version >= '3.11'"]
        [[package]]
        name = "b"
        version = "1.0"
        source = { git = "https://a.example/b?branch=main#0123abc" }
        [[package]]
        name = "torch"
        version = "2.9.1+cpu"
        source = { registry = "https://a.example" }
    "#;
    let pyproject = "project = { name = 'p', dependencies = ['b'] }\ntool.uv.sources.b = { git = 'https://a.example/b', branch = 'main' }";
    let folder = Folder::new(&[("pyproject.toml", pyproject), ("uv.lock", lock)]);
    let project = folder.read("", &h100()).unwrap().project.unwrap();
    let pins: Vec<String> = project.locked.iter().map(ToString::to_string).collect();
    assert_eq!(
        pins,
        [
            "a==1.0 ; python_full_version < '3.11'",
            "a==2.0 ; python_full_version >= '3.11'",
            "torch==2.9.1"
        ]
    );
    assert_eq!(
        project.addresses[0].to_string(),
        "b @ git+https://a.example/b@0123abc"
    );
}

#[test]
fn a_stored_project_reads_back_the_same_and_holds_no_login() {
    let text = "--index-url https://ada:hunter22@a.example/simple\ngit+https://ada:hunter22@a.example/b\n\
                -c limits.txt\ntorch==2.9.1+cu126\nc @ https://ada:hunter22@a.example/c.zip --hash=sha256:aa";
    let folder = Folder::new(&[
        ("requirements.txt", text),
        ("limits.txt", "d @ https://ada:hunter22@a.example/d.zip"),
    ]);
    let profile = folder.read("", &h100()).unwrap();
    let stored = profile.to_toml().unwrap();
    assert!(!stored.contains("hunter22"), "{stored}");
    let again = Profile::from_toml(
        profile.origin,
        None,
        &stored,
        &Settings::from_variables(&[]),
    )
    .unwrap();
    assert_eq!(again.to_toml().unwrap(), stored);
}
