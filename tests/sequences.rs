//! Random sequences of commands, damage and the user's own edits. After each `up` the venv works,
//! and after each command everything that the user wrote is in place or saved.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::support::{Output, Random, Wheel, World, list, number_in, tools};

const STEPS: usize = 30;

const COMMANDS: [&[&str]; 11] = [
    &["up"],
    &["up"],
    &["up", "--exact"],
    &["add", "extra==1.0"],
    &["add", "extra==2.0"],
    &["add", "lib==1.0"],
    &["remove", "extra"],
    &["upgrade"],
    &["upgrade", "app", "lib"],
    &["rollback"],
    &["rollback"],
];

const PIP_COMMANDS: [&[&str]; 4] = [
    &["install", "mine"],
    &["install", "lib==2.0"],
    &["install", "app==2.0"],
    &["uninstall", "lib"],
];

/// These are relative to site-packages. Some are packages' files, and some are new.
const EDITED_FILES: [&str; 13] = [
    "lib/core.py",
    "lib/notes.txt",
    "app/cli.py",
    "extra/__init__.py",
    "extra/part.py",
    "extra/part/__init__.py",
    "mine/__init__.py",
    "loose.py",
    "../../../bin/app",
    "../../../bin/pip",
    "../../../bin/activate",
    "../../../.gitignore",
    "../../../../venv.freeze.txt",
];

const DAMAGE: [&str; 10] = [
    "rm $SITE/lib/core.py",
    "rm -r $SITE/app",
    "truncate -s 100 $SITE/lib/libanswer.so",
    "rm -r $SITE/lib-*.dist-info",
    "rm $SITE/app-*.dist-info/RECORD",
    "truncate -s 0 $SITE/extra-*.dist-info/METADATA",
    "chmod -x venv/bin/app",
    "rm venv/pyvenv.cfg",
    "rm venv/bin/python",
    "rm -r home/.cache",
];

struct Sequence {
    world: World,
    random: Random,
    /// Each line that the user has written, and has not destroyed again.
    lines: Vec<String>,
    lines_written: usize,
}

#[allow(clippy::print_stdout, reason = "a failed test shows its steps")]
impl Sequence {
    fn new(seed: u64) -> Self {
        println!("Sequence {seed}");
        let world = World::new();
        world.add_app();
        symlink(&tools::other_python().path, world.path("bin/python")).unwrap();
        world.profile(&format!(
            "python = \"3.{}\"\npackages = [\"app==1.0\"]\n",
            tools::python().minor
        ));
        world.up().succeeds();
        world.add(Wheel::app("2.0"));
        world.add(Wheel::lib("2.0"));
        world.add(Wheel::new("extra", "1.0").file("extra/part/__init__.py", ""));
        world.add(Wheel::new("extra", "2.0").file("extra/part.py", ""));
        world.add(Wheel::new("mine", "1.0").requires("lib"));
        Self {
            world,
            random: Random::new(seed),
            lines: Vec::new(),
            lines_written: 0,
        }
    }

    fn site(&self) -> PathBuf {
        list(&self.world.venv.join("lib"))[0].join("site-packages")
    }

    fn take_step(&mut self) {
        match self.random.below(20) {
            0..8 => {
                let command = self.random.pick(&COMMANDS);
                return self.run_torchup(command);
            }
            8..13 => {
                let path = self.site().join(self.random.pick(&EDITED_FILES));
                self.edit(&path);
            }
            13..16 => {
                let script = self.random.pick(&DAMAGE);
                self.try_script(script);
            }
            16..18 => {
                let words = self.random.pick(&PIP_COMMANDS).join(" ");
                // Without pyvenv.cfg, uv would change the machine's own Python.
                self.try_script(&format!(
                    "test -f venv/pyvenv.cfg; UV_FIND_LINKS=wheels uv pip {words} --offline --python venv/bin/python"
                ));
            }
            18 => {
                let checkout = format!("$PWD/checkouts/{}", self.lines_written);
                self.try_script(&format!(
                    "mkdir -p checkouts; cp -rL $SITE/lib {checkout}; rm -r $SITE/lib; ln -s {checkout} $SITE/lib"
                ));
                self.edit(&self.site().join("lib/core.py"));
            }
            _ => {
                let minor = self
                    .random
                    .pick(&[tools::python(), tools::other_python()])
                    .minor;
                self.try_script(&format!(
                    "sed -i.old 's/^python = .*/python = \"3.{minor}\"/' profile.toml"
                ));
                self.edit(&self.world.path("profile.toml"));
            }
        }
        // The user's own steps may have destroyed their earlier work.
        let text = self.all_text();
        self.lines.retain(|line| text.contains(line));
    }

    /// The script may fail, because earlier steps may have taken its subject away.
    fn try_script(&self, script: &str) {
        println!("{script}");
        let mut command = self.world.command("bash", &["-ec", script]);
        Output::capture(command.env("SITE", self.site()));
    }

    /// Adds a line to a file, either in place or as an editor does, in a new file.
    fn edit(&mut self, path: &Path) {
        self.lines_written += 1;
        let line = format!("# Line {} of my work.\n", self.lines_written);
        let is_in_place = self.random.below(2) == 0;
        println!(
            "edit {}, in place {is_in_place}: {}",
            path.display(),
            line.trim()
        );
        let old = fs::read(path).unwrap_or_default();
        if !is_in_place && let Ok(metadata) = path.metadata() {
            self.world.replace(path.to_owned(), old);
            fs::set_permissions(path, metadata.permissions()).unwrap();
        }
        if let Ok(mut file) = fs::File::options().append(true).create(true).open(path) {
            file.write_all(line.as_bytes()).unwrap();
            self.lines.push(line);
        }
    }

    fn run_torchup(&self, args: &[&str]) {
        println!("torchup {}", args.join(" "));
        let world = &self.world;
        let output = Output::capture(world.change_command(args).arg("--no-verify"));
        // A package that the command names may be gone, or there may be no generation to return to.
        let may_be_refused = matches!(args, ["remove" | "upgrade", _, ..] | ["rollback"]);
        let is_refused = may_be_refused && output.status == Some(2);
        let text = self.all_text();
        for line in &self.lines {
            assert!(text.contains(line), "{line:?} is lost:\n{}", output.stderr);
        }
        if is_refused {
            return;
        }
        let output = output.succeeds();
        // A rollback may return to the venv as it was found, which the user may have broken.
        if args[0] == "rollback" {
            return;
        }
        let answer = world.stdout_of("bin/app", &[]);
        assert!(
            answer.is_some_and(|answer| answer.contains(" 42 ")),
            "{}",
            output.stderr
        );
        if args[0] == "up" {
            assert_eq!(world.freeze(), world.pip(&["freeze"]).stdout);
            world.change(&["up", "--check", "--deep"]).succeeds();
        }
    }

    /// Returns the text of all files in which the user's work counts as kept. The packages of the
    /// generations do not count, because they get pruned.
    fn all_text(&self) -> String {
        let mut text = String::new();
        for top in ["venv", "checkouts", "profile.toml", "venv.freeze.txt"] {
            let walk = walkdir::WalkDir::new(self.world.path(top)).into_iter();
            for entry in walk
                .filter_entry(|entry| !entry.path().ends_with(".torchup/packages"))
                .flatten()
            {
                if entry.file_type().is_file() {
                    text += &String::from_utf8_lossy(&fs::read(entry.path()).unwrap());
                }
            }
        }
        text
    }
}

#[test]
fn the_venv_works_and_nothing_is_lost() {
    for seed in 0..number_in("TORCHUP_TEST_SEQUENCES", 4) {
        let mut sequence = Sequence::new(seed);
        for _ in 0..STEPS {
            sequence.take_step();
        }
        sequence.run_torchup(&["up"]);
    }
}
