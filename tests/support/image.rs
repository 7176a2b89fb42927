//! Small container images, made from this machine's own Python, and a registry on loopback to pull them from.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::files::{TORCHUP, sha256_hex};
use super::output::Output;
use super::server::MANIFEST_TYPE;
use super::tools;
use super::wheel::Wheel;
use super::world::World;

/// Copies a Python, a shell, and the libraries that they and torchup need, into the folder $1.
const LAY_OUT: &str = r#"set -e
root=$1 python=$2 torchup=$3 uv=$4
library=$("$python" -c 'import os; print(os.path.dirname(os.__file__))')
own=$root/usr/local/lib/$(basename "$library")
mkdir -p "$own/site-packages" "$root/usr/local/bin" "$root/bin" "$root/etc" "$root/proc" "$root/sys" "$root/dev" "$root/tmp"
chmod 1777 "$root/tmp"
echo 'root:x:0:0::/root:/bin/sh' >"$root/etc/passwd"
echo 'root:x:0:' >"$root/etc/group"
tar -C "$library" -ch --exclude={./site-packages,./test,./idlelib,./tkinter,./ensurepip,'./config-*',__pycache__} . | tar -C "$own" -x
ln -s site-packages "$own/dist-packages"
cp "$python" "$root/usr/local/bin/$(basename "$library")"
ln -s "$(basename "$library")" "$root/usr/local/bin/python3"
cp -L /bin/sh /bin/sleep /bin/cat /bin/ls "$root/bin/"
ldd "$python" "$torchup" "$uv" /bin/{sh,ls} "$library"/lib-dynload/*.so 2>/dev/null |
    grep -o '[[:space:]]/[^ ]*' | sort -u | while read -r file; do
    install -D "$file" "$root$file"
    install -D "$file" "$root/usr/lib/$(basename "$file")"
done"#;

pub(crate) struct Image {
    pub(crate) name: String,
    pub(crate) folder: PathBuf,
    engine: &'static str,
}

impl Image {
    /// Lays out the files of an image whose Python has `wheels` installed. No engine knows the image yet.
    pub(crate) fn lay_out(
        world: &World,
        engine: &'static str,
        python: &tools::Python,
        wheels: &[Wheel],
    ) -> Self {
        // The files lie outside the world, because the world is mounted into the container.
        let folder = tempfile::tempdir().unwrap().keep();
        let mut bash = Command::new("bash");
        bash.args(["-c", LAY_OUT, "-"])
            .arg(&folder)
            .arg(&python.path)
            .arg(TORCHUP)
            .arg(tools::uv());
        Output::capture(&mut bash).succeeds();
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
        let site_packages = format!("usr/local/lib/python3.{}/site-packages", python.minor);
        world.install_into(&folder.join(site_packages), wheels);

        let unique = sha256_hex(world.root.as_os_str().as_encoded_bytes());
        Self {
            name: format!("localhost/torchup-test-{}:latest", &unique[..16]),
            folder,
            engine,
        }
    }

    /// Gives the image to the engine, in place of any image of the same name.
    pub(crate) fn import(self, world: &World) -> Self {
        self.remove();
        let script =
            r#"tar -C "$1" -c . | "$2" import --change 'ENV PATH=/usr/local/bin:/bin' - "$3""#;
        let folder = self.folder.to_str().unwrap();
        world
            .run("sh", &["-c", script, "-", folder, self.engine, &self.name])
            .succeeds();
        self
    }

    /// Writes the image as the files of a registry, under the name `app:1`. Returns the digest of its manifest.
    pub(crate) fn publish(&self, registry: &Path, arch: &str) -> String {
        let repository = registry.join("v2/app");
        let mut tar = Command::new("tar");
        tar.arg("-C").arg(&self.folder).args(["-c", "."]);
        let archive = tar.output().unwrap().stdout;
        let layer = store_blob(&repository, "image.rootfs.diff.tar.gzip", &archive);

        let config = json!({
            "architecture": arch,
            "os": "linux",
            "config": {"Env": ["PATH=/usr/local/bin:/bin"]},
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
        })
        .to_string();
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": store_blob(&repository, "container.image.v1+json", config.as_bytes()),
            "layers": [layer],
        })
        .to_string();
        let digest = store_by_digest(&repository.join("manifests"), manifest.as_bytes());
        fs::write(repository.join("manifests/1"), manifest).unwrap();
        digest
    }

    /// Removes the image from the engine, if the engine has it.
    fn remove(&self) {
        let _ = Command::new(self.engine)
            .args(["rmi", "--force", &self.name])
            .output();
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        self.remove();
        // A failure to clean up must not hide the result of the test.
        let _ = fs::remove_dir_all(&self.folder);
    }
}

/// Writes `bytes` into `folder` under the name of their digest, and returns the digest.
fn store_by_digest(folder: &Path, bytes: &[u8]) -> String {
    let digest = format!("sha256:{}", sha256_hex(bytes));
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join(&digest), bytes).unwrap();
    digest
}

/// Stores a blob, and returns the entry by which a manifest refers to it.
fn store_blob(repository: &Path, media_type: &str, bytes: &[u8]) -> Value {
    json!({
        "mediaType": format!("application/vnd.docker.{media_type}"),
        "size": bytes.len(),
        "digest": store_by_digest(&repository.join("blobs"), bytes),
    })
}
