//! Judges a venv's activation scripts by their text, without starting a shell.
//!
//! The scripts differ between the tools and their releases, and users add lines of their own. So
//! there is no copy to compare with, and only what every working script has is looked for.

/// For each script but `activate` itself, phrases that a whole one has on lines in this order.
const LANDMARKS: [(&str, &[&str]); 7] = [
    ("activate.bat", &["VIRTUAL_ENV=", "PATH=%VIRTUAL_ENV%"]),
    (
        "activate.csh",
        &["setenv VIRTUAL_ENV", "setenv PATH", "rehash"],
    ),
    (
        "activate.fish",
        &[
            "set -gx VIRTUAL_ENV",
            "set -gx PATH",
            "set -gx _OLD_FISH_PROMPT_OVERRIDE",
            "end",
        ],
    ),
    ("activate.nu", &["VIRTUAL_ENV", "alias deactivate"]),
    (
        "activate.ps1",
        &["$env:PATH", "function global:prompt", "}", "}"],
    ),
    ("activate.xsh", &["VIRTUAL_ENV", "PATH", "pydoc"]),
    ("activate_this.py", &["site.addsitedir", "sys.prefix = "]),
];

/// Says whether a file in `bin` is one of the activation scripts that are judged here. A package's
/// program can have a name that starts with "activate" too.
pub(crate) fn is_activation_script(name: &str) -> bool {
    name == "activate" || LANDMARKS.iter().any(|(known, _)| *known == name)
}

/// Says whether the activation script with this name and text is neither cut short nor garbled.
pub(crate) fn is_whole(name: &str, text: &str) -> bool {
    // A prompt may hold the escape character, for its colours.
    if text.contains(|c: char| c.is_ascii_control() && !c.is_whitespace() && c != '\x1b') {
        return false;
    }
    let lines: Vec<&str> = text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'))
        .collect();
    match LANDMARKS.iter().find(|(known, _)| *known == name) {
        Some((_, landmarks)) => has_in_order(&lines, landmarks),
        None => is_whole_shell_script(&lines),
    }
}

fn has_in_order(lines: &[&str], landmarks: &[&str]) -> bool {
    let mut rest = lines.iter();
    landmarks
        .iter()
        .all(|landmark| rest.any(|line| line.contains(landmark)))
}

fn is_whole_shell_script(lines: &[&str]) -> bool {
    let is_generated = lines.iter().any(|line| line.starts_with("deactivate"));
    if !is_generated {
        // The user has written this one, or it is cut before its first function.
        return lines.iter().any(|line| {
            let line = line.trim_start();
            (line.contains("PATH=") && line.contains("bin"))
                || line.starts_with("source ")
                || line.starts_with(". ")
        });
    }
    match generated_length(lines) {
        Some(length) => is_balanced(&lines[..length].join("\n")),
        None => false,
    }
}

/// Every tool's script puts the venv on PATH, and ends with `hash -r`. Returns the number of lines
/// up to that end. What follows is the user's, and is not judged.
fn generated_length(lines: &[&str]) -> Option<usize> {
    let sets_path = lines
        .iter()
        .position(|line| line.contains("PATH=") && line.contains("VIRTUAL_ENV"))?;
    let hash = (sets_path..lines.len()).find(|&index| lines[index].contains("hash -r"))?;
    if !lines[hash].starts_with(char::is_whitespace) {
        return Some(hash + 1);
    }
    let end_of_block = (hash..lines.len()).find(|&index| lines[index].starts_with("fi"))?;
    Some(end_of_block + 1)
}

/// Says whether every quote, `if` and brace in some shell code is closed.
fn is_balanced(code: &str) -> bool {
    // A here-document can hold any text, so code with one gets the benefit of the doubt.
    if code.contains("<<") {
        return true;
    }
    let Some(code) = without_quoted_text(code) else {
        return false;
    };
    let mut open_ifs = 0;
    for command in code.split(['\n', ';', '&', '|']) {
        let mut words = command.split_whitespace();
        match words.find(|word| !matches!(*word, "then" | "else" | "do" | "{")) {
            Some("if") => open_ifs += 1,
            Some("fi") => open_ifs -= 1,
            _ => {}
        }
    }
    open_ifs == 0 && code.matches('{').count() == code.matches('}').count()
}

/// Removes strings, escapes and comments. Returns `None` if a string is not closed.
fn without_quoted_text(code: &str) -> Option<String> {
    let mut bare = String::new();
    let mut quote = None;
    let mut characters = code.chars();
    while let Some(character) = characters.next() {
        match (quote, character) {
            (Some(open), _) if open == character => quote = None,
            (None | Some('"'), '\\') => {
                characters.next();
            }
            (Some(_), _) => {}
            (None, '\'' | '"') => {
                quote = Some(character);
                bare.push('_');
            }
            (None, '#') if bare.ends_with(char::is_whitespace) => {
                characters.find(|&c| c == '\n');
                bare.push('\n');
            }
            (None, _) => bare.push(character),
        }
    }
    match quote {
        Some(_) => None,
        None => Some(bare),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCRIPT: &str = "# It's sourced.\ndeactivate () {\n    unset VIRTUAL_ENV\n}\n\
        deactivate nondestructive\nVIRTUAL_ENV='/v'\nPATH=\"$VIRTUAL_ENV/bin:$PATH\"\n\
        if [ -n \"${BASH:-}\" ] ; then\n    hash -r\nfi";

    #[test]
    fn every_cut_is_noticed() {
        assert!(is_whole("activate", SCRIPT));
        for end in 0..SCRIPT.len() {
            assert!(!is_whole("activate", &SCRIPT[..end]), "{end}");
        }
    }

    #[test]
    fn a_garbled_middle_is_noticed() {
        for (old, new) in [("unset", "\0\0\0"), ("\n}\n", "\n"), ("'/v'", "'/v")] {
            assert!(!is_whole("activate", &SCRIPT.replace(old, new)), "{new}");
        }
    }

    #[test]
    fn the_users_own_lines_do_no_harm() {
        let inside = "unset MINE # it's mine\n    if true; then echo 'if {'; fi\n    unset";
        assert!(is_whole("activate", &SCRIPT.replace("unset", inside)));
        assert!(is_whole(
            "activate",
            &format!("{SCRIPT}\necho \"$(echo \"it's\")\"")
        ));
        assert!(is_whole("activate", "export PATH=/v/bin:$PATH\n"));
    }
}
