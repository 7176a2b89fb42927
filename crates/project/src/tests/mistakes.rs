//! A broken file is refused with its line.

use super::helpers::*;

#[test]
fn a_mistake_names_the_file_the_line_and_what_was_expected() {
    let cases = [
        (
            "requirements.txt",
            "a\n\nb=1.0",
            "requirements.txt:3: `b=1.0` is not a valid requirement",
        ),
        (
            "requirements.txt",
            "a\n--frobnicate",
            "requirements.txt:2: unexpected argument '--frobnicate'",
        ),
        (
            "requirements.txt",
            "a==1 --hash=no",
            "requirements.txt:1: `no` is not a hash",
        ),
        (
            "requirements.txt",
            "-r gone.txt",
            "requirements.txt:1: there is no file gone.txt",
        ),
        (
            "requirements.txt",
            "a\n-r ./requirements.txt",
            "requirements.txt:2: including ./requirements.txt makes a cycle",
        ),
        (
            "pyproject.toml",
            "[project]\ndependencies = 'a'",
            "pyproject.toml:2: invalid type",
        ),
        (
            "pyproject.toml",
            "[project]\ndependencies = [\n'a',\n'b c']",
            "pyproject.toml:4: `b c`",
        ),
        (
            "pyproject.toml",
            "[project]\nrequires-python = 'new'",
            "pyproject.toml:2: `new` is neither",
        ),
        (
            "pyproject.toml",
            "[project]\n[tool.torchup]\npakages = []",
            "pyproject.toml:3: unknown key `pakages`",
        ),
        (
            "pyproject.toml",
            "[dependency-groups]\ndev = [{ include-group = 'dev' }]",
            "pyproject.toml:2: including the group dev",
        ),
        (
            "pyproject.toml",
            "[tool.ruff]",
            "pyproject.toml:1: expected a [project] table",
        ),
        (
            "environment.yml",
            "name: e",
            "environment.yml:1: expected the key `dependencies`",
        ),
        (
            "environment.yml",
            "dependencies:\n  - a\n  - pip:\n    - b=1",
            "environment.yml:4: `b=1`",
        ),
        (
            "environment.yml",
            "dependencies:\n  - a\n  - a b c d",
            "environment.yml:3: `a b c d` is not a conda package",
        ),
        (
            "train.py",
            "print()",
            "train.py:1: expected a script with a `# /// script` block",
        ),
        (
            "train.py",
            "\n# /// script\n# a = 1\nprint()",
            "train.py:2: this block is not closed",
        ),
        (
            "train.py",
            "\n# /// script\n# dependencies = 1\n# ///",
            "train.py:3: invalid type",
        ),
        (
            "README.md",
            "# Hello",
            "README.md:1: expected a pyproject.toml",
        ),
    ];
    for (name, text, expected) in cases {
        let error = Folder::new(&[(name, text)])
            .read(name, &h100())
            .unwrap_err();
        assert!(error.is_bad_input, "{error}");
        assert_has(&error.message, &[expected]);
    }
}

#[test]
fn a_file_over_the_limit_is_refused() {
    let folder = Folder::new(&[
        ("requirements.txt", "-r large.txt"),
        ("large.txt", &"#\n".repeat(600_000)),
    ]);
    assert_has(
        &folder.read("", &h100()).unwrap_err().message,
        &["large.txt", "1 MiB"],
    );
}

#[test]
fn property_any_file_is_read_or_refused() {
    let seeds = [
        (
            "requirements.txt",
            "-e ./a[b] ; os_name == 'x'\ntorch==2.9.1+cu126 \\\n --hash=sha256:aa\n-f https://a.example/torch-2.4.0+cu118.html",
        ),
        (
            "environment.yml",
            "dependencies:\n  - a::pytorch=2.1=py_cuda11.8_0\n  - python >=3.9\n  - pip:\n    - b @ ./b\n",
        ),
        (
            "train.py",
            "# /// script\n# dependencies = ['torch<3']\n# [tool.uv]\n# sources.torch = { path = 'a' }\n# environments = ['os_name == \"a\"']\n# ///",
        ),
    ];
    for (name, seed) in seeds {
        let folder = Folder::new(&[]);
        torchup_mutate::check(&[seed], |input| {
            folder.write(name, input);
            match folder.read(name, &h100()) {
                Ok(profile) => drop(torchup_profile::Target::new(&profile, &h100(), None)),
                Err(error) => assert!(
                    error.is_bad_input && error.message.contains(name),
                    "{error}"
                ),
            }
        });
    }
}
