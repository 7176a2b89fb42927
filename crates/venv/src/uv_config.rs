//! Finds uv's settings files as uv does, without starting it.

use std::fs;
use std::path::{Path, PathBuf};

use toml::Value;
use torchup_base::{Settings, files};

/// One of uv's settings files, or the `[tool.uv]` table of a project.
pub struct UvConfig {
    pub file: PathBuf,
    pub table: Value,
}

/// Returns uv's settings files, the strongest first. uv itself reports one that is garbled.
pub fn discover(settings: &Settings) -> Vec<UvConfig> {
    let mut configs = Vec::new();
    if let Some(file) = settings.path("UV_CONFIG_FILE") {
        configs.extend(read(file));
    } else if !settings.flag("UV_NO_CONFIG") {
        let start = settings
            .path("UV_PROJECT")
            .or_else(|| settings.path("UV_WORKING_DIR"))
            .unwrap_or_else(|| PathBuf::from("."));
        configs.extend(of_project(&files::absolute(&start)));
        let user_folder = settings.xdg_dir("XDG_CONFIG_HOME", ".config");
        configs.extend(read(user_folder.join("uv/uv.toml")));
        if !settings.flag("UV_NO_SYSTEM_CONFIG") {
            configs.extend(of_system(settings));
        }
    }
    configs
}

/// Returns the settings that are nearest to `folder`, and those of a workspace around them.
pub(crate) fn of_project(folder: &Path) -> Vec<UvConfig> {
    let mut configs = Vec::new();
    for ancestor in folder.ancestors() {
        if configs.is_empty() {
            configs.extend(read(ancestor.join("uv.toml")));
        }
        if let Some(config) = read_tool_table(ancestor)
            && (configs.is_empty() || config.table.get("workspace").is_some())
        {
            configs.push(config);
        }
    }
    configs
}

fn of_system(settings: &Settings) -> Option<UvConfig> {
    let folders = settings.text("XDG_CONFIG_DIRS").unwrap_or("/etc/xdg");
    folders
        .split(':')
        .chain(["/etc"])
        .find_map(|folder| read(Path::new(folder).join("uv/uv.toml")))
}

fn read(file: PathBuf) -> Option<UvConfig> {
    let table = toml::from_str(&fs::read_to_string(&file).ok()?).ok()?;
    Some(UvConfig { file, table })
}

fn read_tool_table(folder: &Path) -> Option<UvConfig> {
    let project = read(folder.join("pyproject.toml"))?;
    Some(UvConfig {
        table: project.table.get("tool")?.get("uv")?.clone(),
        file: project.file,
    })
}
