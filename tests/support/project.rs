//! A small project in a git repository, whose build backend needs no download.

use std::process::Command;

use super::files::TORCHUP;
use super::output::Output;
use super::world::World;

const BUILD_SYSTEM: &str =
    "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n";

/// Like setuptools, it leaves an egg-info in the source folder.
const BACKEND: &str = r#"
import ast, os, re, zipfile

def build(folder, files):
    text = open("pyproject.toml").read()
    name = re.search(r"^name = '(.*)'", text, re.M)[1]
    needs = ast.literal_eval(re.search(r"^dependencies = (.*)", text, re.M)[1])
    os.makedirs(f"{name}.egg-info", exist_ok=True)
    open(f"{name}.egg-info/PKG-INFO", "w").close()
    info = f"{name}-1.0.dist-info"
    files = files(name)
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n" + "".join(f"Requires-Dist: {n}\n" for n in needs)
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(f"{folder}/{name}-1.0-py3-none-any.whl", "w") as wheel:
        for path, contents in files.items():
            wheel.writestr(path, contents)
    return f"{name}-1.0-py3-none-any.whl"

def build_editable(folder, *_, **__):
    return build(folder, lambda name: {f"{name}.pth": os.path.abspath("src")})

def build_wheel(folder, *_, **__):
    return build(folder, lambda name: {f"{name}.py": open(f"src/{name}.py").read()})
"#;

impl World {
    /// Makes a machine whose venv is that of the project in the folder `repo`.
    pub(crate) fn for_project() -> Self {
        let mut world = Self::new();
        world.venv = world.path("repo/.venv");
        world.write("repo/.gitignore", "__pycache__\n");
        world
    }

    /// Writes the package `name` into `folder`. `rest` follows its [project] table.
    pub(crate) fn package(&self, folder: &str, name: &str, dependencies: &str, rest: &str) {
        self.write(format!("{folder}/backend.py"), BACKEND);
        self.write(format!("{folder}/src/{name}.py"), "ANSWER = 1\n");
        let project = format!(
            "[project]\nname = '{name}'\nversion = '1.0'\ndependencies = [{dependencies}]\n"
        );
        self.write(
            format!("{folder}/pyproject.toml"),
            format!("{project}{rest}\n{BUILD_SYSTEM}"),
        );
    }

    /// Returns a command of torchup's that starts in `folder`.
    pub(crate) fn command_in(&self, folder: &str, args: &[&str]) -> Command {
        let mut command = self.command(TORCHUP, args);
        command.current_dir(self.path(folder));
        command
    }

    /// Runs a command that changes the venv from the folder `repo`, with JSON and without the checks.
    pub(crate) fn in_repo(&self, args: &[&str]) -> Output {
        Output::capture(
            self.command_in("repo", args)
                .args(["--json", "--no-verify"]),
        )
    }

    /// Returns the project's packages on one line, with the scratch folder left out of any path.
    pub(crate) fn project_freeze(&self) -> String {
        let text = self.read(self.venv.join(".torchup/freeze.txt"));
        text.replace(&format!("file://{}/", self.root.display()), "")
            .trim()
            .replace('\n', ", ")
    }
}
