//! `add` and `remove` change only the lines that they must, and can be undone.

use torchup_profile::{Draft, Requirement};

use super::helpers::*;
use crate::ProjectEditor;

/// Sets the requirement on the package `b` in a file, and returns the file's new text.
fn edited(name: &str, text: &str, requirement: Option<&str>) -> String {
    let folder = Folder::new(&[(name, text)]);
    let host = h100();
    let requirements: Vec<Requirement> = requirement
        .iter()
        .map(|text| text.parse().unwrap())
        .collect();
    let edits = folder.with_reader(name, &host, |reader| {
        let mut editor = ProjectEditor::new(reader, &host)?;
        editor.set_requirements(&"b".parse().unwrap(), &requirements)?;
        let has_it = editor
            .profile()?
            .packages
            .iter()
            .any(|package| package.name.as_ref() == "b");
        assert_eq!(has_it, requirement.is_some());
        Ok(editor.edits())
    });
    let edits = edits.unwrap();

    let mut draft = Draft::read(&folder.path.join(name)).unwrap();
    for edit in &edits {
        draft.apply(edit);
    }
    let new = draft.text().to_owned();
    for edit in edits.iter().rev() {
        draft.apply(&edit.inverse());
    }
    assert_eq!(draft.text(), text);
    new
}

#[test]
fn each_format_is_edited_in_its_own_way() {
    let cases = [
        ("requirements.txt", "a", Some("b>=1"), "a\nb>=1\n"),
        (
            "pyproject.toml",
            "project.dependencies = ['b==1']\n[dependency-groups]\ndev = [{ include-group = 't' }]\nt = ['b[x]<2']\n",
            Some("b==2"),
            "project.dependencies = [\"b==2\"]\n[dependency-groups]\ndev = [{ include-group = 't' }]\nt = [\"b[x]==2\"]\n",
        ),
        (
            "requirements.txt",
            "B==1  # why\nc\n",
            Some("b==2"),
            "b==2  # why\nc\n",
        ),
        (
            "requirements.txt",
            "a\nb==1 \\\n  --hash=sha256:aa\nc\n",
            None,
            "a\nc\n",
        ),
        (
            "environment.yml",
            "dependencies:\n- a\nprefix: /e\n",
            Some("b"),
            "dependencies:\n- a\n- pip:\n    - b\nprefix: /e\n",
        ),
        (
            "environment.yml",
            "dependencies:\n  - b=1\n  - pip:\n    - c\n",
            Some("b==2"),
            "dependencies:\n  - pip:\n    - c\n    - b==2\n",
        ),
        (
            "environment.yml",
            "dependencies:\n  - a\n  - b=1\n",
            None,
            "dependencies:\n  - a\n",
        ),
        (
            "t.py",
            "# /// script\n# dependencies = [\n#   \"a\",\n# ]\n# ///\nb = 1\n",
            Some("b"),
            "# /// script\n# dependencies = [\n#   \"a\",\n#   \"b\",\n# ]\n# ///\nb = 1\n",
        ),
        (
            "pyproject.toml",
            "[project]\ndependencies = ['a']  # ours\n",
            Some("b"),
            "[project]\ndependencies = ['a', \"b\"]  # ours\n",
        ),
        (
            "pyproject.toml",
            "[project]\n[dependency-groups]\ndev = ['b', 'c']\n",
            None,
            "[project]\n[dependency-groups]\ndev = ['c']\n",
        ),
    ];
    for (name, text, requirement, expected) in cases {
        assert_eq!(edited(name, text, requirement), expected);
    }
}
