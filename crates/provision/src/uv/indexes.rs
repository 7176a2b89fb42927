//! The package indexes that the user has configured, for the requests that torchup makes itself.

use std::path::{Path, PathBuf};

use toml::Value;
use torchup_base::dirs;
use url::Url;

#[derive(Default)]
pub(crate) struct Indexes {
    /// In the order in which uv consults them.
    listed: Vec<Index>,
    from_pip: Option<String>,
}

struct Index {
    name: Option<String>,
    url: Url,
    is_default: bool,
}

impl Indexes {
    pub(crate) fn from_settings() -> Self {
        let mut indexes = Self::default();
        for (variable, is_default) in [
            ("UV_INDEX", false),
            ("UV_EXTRA_INDEX_URL", false),
            ("UV_DEFAULT_INDEX", true),
            ("UV_INDEX_URL", true),
        ] {
            for word in dirs::env_text(variable)
                .unwrap_or_default()
                .split_whitespace()
            {
                match word
                    .split_once('=')
                    .filter(|(name, _)| !name.contains([':', '/']))
                {
                    Some((name, url)) => indexes.add(Some(name), url, is_default),
                    None => indexes.add(None, word, is_default),
                }
            }
        }
        uv_settings()
            .iter()
            .for_each(|settings| indexes.add_settings(settings));
        if !indexes.has_default() {
            indexes.from_pip = pip_index();
            indexes
                .from_pip
                .clone()
                .into_iter()
                .for_each(|url| indexes.add(None, &url, true));
        }
        indexes.listed.sort_by_key(|index| index.is_default);
        indexes
    }

    fn add(&mut self, name: Option<&str>, url: &str, is_default: bool) {
        if !(is_default && self.has_default()) {
            let url = Url::parse(url)
                .ok()
                .or_else(|| Url::from_directory_path(std::path::absolute(url).ok()?).ok());
            self.listed.extend(url.map(|url| Index {
                name: name.map(Into::into),
                url,
                is_default,
            }));
        }
    }

    fn add_settings(&mut self, settings: &Value) {
        let list = |table: &'_ Value, key| {
            table
                .get(key)
                .and_then(Value::as_array)
                .cloned()
                .unwrap_or_default()
        };
        for index in list(settings, "index") {
            let (text, flag) = (
                |key| index.get(key).and_then(Value::as_str),
                |key| index.get(key) == Some(&Value::Boolean(true)),
            );
            if let Some(url) = text("url").filter(|_| !flag("explicit")) {
                self.add(text("name"), url, flag("default"));
            }
        }
        for table in settings.get("pip").into_iter().chain([settings]) {
            list(table, "extra-index-url")
                .iter()
                .filter_map(Value::as_str)
                .for_each(|url| self.add(None, url, false));
            table
                .get("index-url")
                .and_then(Value::as_str)
                .into_iter()
                .for_each(|url| self.add(None, url, true));
        }
    }

    /// Whether the user has replaced the default index.
    pub(crate) fn has_default(&self) -> bool {
        self.listed.iter().any(|index| index.is_default)
    }

    pub(crate) fn urls(&self) -> impl Iterator<Item = &Url> {
        self.listed.iter().map(|index| &index.url)
    }

    /// A mirror that only pip was told of. uv reads none of pip's settings.
    pub(crate) fn only_in_pip_settings(&self) -> Option<&str> {
        self.from_pip.as_deref()
    }

    /// `url`, with the credentials in the address of an index on the same server.
    pub(crate) fn with_credentials(&self, url: &Url) -> Url {
        let mut url = url.clone();
        if let Some(index) = self
            .urls()
            .find(|index| index.origin() == url.origin() && !index.username().is_empty())
        {
            let _ = url.set_username(index.username());
            let _ = url.set_password(index.password());
        }
        url
    }

    /// `url`, with whatever login the user has for its server.
    pub(crate) fn with_login(&self, url: &Url) -> Url {
        let mut url = self.with_credentials(url);
        if let Some((user, password)) = self.stored_login(&url) {
            let _ = url
                .set_username(&user)
                .and_then(|()| url.set_password(Some(&password)));
        }
        url
    }

    /// The login for this server from uv's variables or `.netrc`, where no address holds one.
    pub(crate) fn stored_login(&self, url: &Url) -> Option<(String, String)> {
        self.with_credentials(url)
            .username()
            .is_empty()
            .then_some(())?;
        let named = self
            .listed
            .iter()
            .filter(|index| index.url.origin() == url.origin())
            .find_map(|index| {
                let name = index
                    .name
                    .as_ref()?
                    .to_uppercase()
                    .replace(|c: char| !c.is_alphanumeric(), "_");
                let part = |part| dirs::env_text(&format!("UV_INDEX_{name}_{part}"));
                Some((part("USERNAME").unwrap_or_default(), part("PASSWORD")?))
            });
        named.or_else(|| {
            netrc::Netrc::new()
                .ok()?
                .hosts
                .remove(url.host_str()?)
                .map(|entry| (entry.login, entry.password))
        })
    }
}

/// uv's settings files, the strongest first.
pub(super) fn uv_settings() -> Vec<Value> {
    let read = |path: &Path| toml::from_str::<Value>(&std::fs::read_to_string(path).ok()?).ok();
    if let Some(file) = dirs::env_path("UV_CONFIG_FILE") {
        return read(&file).into_iter().collect();
    }
    if dirs::env_flag("UV_NO_CONFIG") {
        return Vec::new();
    }
    let project = std::env::current_dir()
        .unwrap_or_default()
        .ancestors()
        .find_map(|folder| {
            read(&folder.join("uv.toml")).or_else(|| {
                read(&folder.join("pyproject.toml"))?
                    .get("tool")?
                    .get("uv")
                    .cloned()
            })
        });
    let user = read(&dirs::xdg("XDG_CONFIG_HOME", ".config").join("uv/uv.toml"));
    [project, user, read(Path::new("/etc/uv/uv.toml"))]
        .into_iter()
        .flatten()
        .collect()
}

fn pip_index() -> Option<String> {
    let usual = [
        dirs::xdg("XDG_CONFIG_HOME", ".config").join("pip/pip.conf"),
        dirs::home().join(".pip/pip.conf"),
        PathBuf::from("/etc/pip.conf"),
    ];
    let named = dirs::env_path("PIP_CONFIG_FILE");
    let is_switched_off = named.as_deref() == Some(Path::new("/dev/null"));
    dirs::env_text("PIP_INDEX_URL").or_else(|| {
        named
            .into_iter()
            .chain(usual)
            .filter(|_| !is_switched_off)
            .find_map(|file| {
                let settings = ini::Ini::load_from_file_noescape(file).ok()?;
                ["install", "global"]
                    .iter()
                    .find_map(|&section| settings.get_from(Some(section), "index-url"))
                    .map(Into::into)
            })
    })
}
