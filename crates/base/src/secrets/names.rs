//! Says which variables hold a credential, going by their names.

use super::values::is_ordinary_value;

/// A variable holds a credential if one of these is any word of its name.
const SECRET_WORDS: [&str; 8] = [
    "TOKEN",
    "SECRET",
    "PASSWORD",
    "PASSWD",
    "KEY",
    "APIKEY",
    "CREDENTIALS",
    "PAT",
];

/// These words have innocent meanings too, as in PASS_AT_K and SSH_AUTH_SOCK. They count only at
/// the end of a name.
const LAST_WORDS: [&str; 18] = [
    "AUTH",
    "AUTHORIZATION",
    "BEARER",
    "COOKIE",
    "COOKIES",
    "CREDENTIAL",
    "CREDS",
    "DBPASS",
    "JWT",
    "PASS",
    "PGPASS",
    "PSK",
    "PW",
    "PWD",
    "SAS",
    "SECRETS",
    "SSHPASS",
    "WEBHOOK",
];

/// These count at the end of a name even if they are joined to another word, as in PGPASSWORD.
const ENDINGS: [&str; 17] = [
    "ACCESSKEY",
    "ACCOUNTKEY",
    "APIKEY",
    "APIKEYS",
    "AUTHKEY",
    "CONNECTIONSTRING",
    "CONNSTR",
    "LICENSEKEY",
    "PASSCODE",
    "PASSPHRASE",
    "PASSWD",
    "PASSWORD",
    "PRIVATEKEY",
    "SECRET",
    "SECRETKEY",
    "TOKEN",
    "WEBHOOKURL",
];

/// These may follow the word that counts, as in DB_PASS_PROD. Digits are ignored, so B and BASE
/// stand for B64 and BASE64.
const QUALIFIERS: [&str; 8] = [
    "B",
    "BASE",
    "DEV",
    "HEADER",
    "PROD",
    "PRODUCTION",
    "STAGING",
    "TEST",
];

/// Says whether a variable of this name may hold a credential, for when its value is not known.
pub fn is_secret_name(name: &str) -> bool {
    has_secret_word(name) || has_secret_ending(name)
}

/// Says whether the whole value of a variable is a credential.
pub fn is_secret_variable(name: &str, value: &str) -> bool {
    has_secret_word(name) || (has_secret_ending(name) && !is_ordinary_value(value))
}

fn has_secret_word(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    name.split('_').any(|word| SECRET_WORDS.contains(&word))
}

fn has_secret_ending(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    // The shell keeps the working folder in PWD.
    if name == "PWD" {
        return false;
    }
    let mut words = Vec::new();
    for word in name.split('_') {
        words.push(word.trim_end_matches(|c: char| c.is_ascii_digit()));
    }
    while let Some(last) = words.last()
        && (last.is_empty() || QUALIFIERS.contains(last))
    {
        words.pop();
    }

    let Some(last) = words.last() else {
        return false;
    };
    let joined = words.concat();
    LAST_WORDS.contains(last) || ENDINGS.iter().any(|ending| joined.ends_with(ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_known_by_many_names() {
        for name in [
            "HF_TOKEN",
            "UV_INDEX_CORP_PASSWORD",
            "PGPASSWORD",
            "DB_PASS",
            "DB_PASS_PROD",
            "db_pass2",
            "SMTP_PASS_B64",
            "MYSQL_PWD",
            "NGROK_AUTHTOKEN",
            "REDISCLI_AUTH",
            "GPG_PASSPHRASE",
            "SLACK_WEBHOOK_URL",
            "STORAGE_CONNECTION_STRING",
        ] {
            assert!(is_secret_variable(name, "made-up"), "{name}");
        }
    }

    #[test]
    fn ordinary_variables_are_not_secret() {
        for (name, value) in [
            ("PWD", "/a"),
            ("OLDPWD", "/a"),
            ("HOST_PWD", "/home/ada"),
            ("PATH", "/bin"),
            ("TOKENIZERS_PARALLELISM", "false"),
            ("MAX_TOKENS", "100000"),
            ("PASS_AT_K", "1,5,10"),
            ("SINGLE_PASS", "true"),
            ("BYPASS", "cache"),
            ("MONKEY", "patch"),
            ("SSH_AUTH_SOCK", "agent"),
            ("GIT_AUTHOR_NAME", "Ada"),
            ("_", "x"),
        ] {
            assert!(!is_secret_variable(name, value), "{name}");
        }
    }
}
