//! Small container images, made from this machine's own Python, and a registry on loopback to pull them from.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;
use sha2::{Digest, Sha256};

use super::{Output, TORCHUP, Wheel, World, tools};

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
    /// Not yet known to any engine. Its Python has `wheels` installed.
    pub(crate) fn lay_out(
        world: &World,
        engine: &'static str,
        python: &tools::Python,
        wheels: &[Wheel],
    ) -> Self {
        // Outside the world, which is mounted.
        let folder = tempfile::tempdir().unwrap().keep();
        let mut command = Command::new("bash");
        command
            .args(["-c", LAY_OUT, "-"])
            .arg(&folder)
            .arg(&python.path)
            .arg(TORCHUP)
            .arg(tools::uv());
        Output::of(&mut command).succeeds();
        std::fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o755))
            .unwrap();
        world.install_into(
            &folder.join(format!(
                "usr/local/lib/python3.{}/site-packages",
                python.minor
            )),
            wheels,
        );
        let unique = torchup_base::digest::key([world.root.to_str().unwrap()]);
        Self {
            name: format!("localhost/torchup-test-{unique}:latest"),
            folder,
            engine,
        }
    }

    /// Gives it to the engine, in place of any image of its name.
    pub(crate) fn import(self, world: &World) -> Self {
        self.remove();
        let script =
            r#"tar -C "$1" -c . | "$2" import --change 'ENV PATH=/usr/local/bin:/bin' - "$3""#;
        world
            .run(
                "sh",
                &[
                    "-c",
                    script,
                    "-",
                    self.folder.to_str().unwrap(),
                    self.engine,
                    &self.name,
                ],
            )
            .succeeds();
        self
    }

    /// Writes it as the files of a registry, under the name `app:1`. Gives its manifest's digest.
    pub(crate) fn publish(&self, registry: &Path, arch: &str) -> String {
        let store = |folder: &str, bytes: &[u8]| {
            let digest = format!("sha256:{}", hex::encode(Sha256::digest(bytes)));
            std::fs::create_dir_all(registry.join("v2/app").join(folder)).unwrap();
            std::fs::write(registry.join("v2/app").join(folder).join(&digest), bytes).unwrap();
            digest
        };
        let layer = Command::new("tar")
            .arg("-C")
            .arg(&self.folder)
            .args(["-c", "."])
            .output()
            .unwrap()
            .stdout;
        let blob = |kind: &str, bytes: &[u8]| json!({"mediaType": format!("application/vnd.docker.{kind}"), "size": bytes.len(), "digest": store("blobs", bytes)});
        let layer = blob("image.rootfs.diff.tar.gzip", &layer);
        let config = json!({
            "architecture": arch, "os": "linux", "config": {"Env": ["PATH=/usr/local/bin:/bin"]},
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
        });
        let config = blob("container.image.v1+json", config.to_string().as_bytes());
        let manifest =
            json!({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": [layer]}).to_string();
        std::fs::create_dir_all(registry.join("v2/app/manifests")).unwrap();
        std::fs::write(registry.join("v2/app/manifests/1"), &manifest).unwrap();
        store("manifests", manifest.as_bytes())
    }

    fn remove(&self) {
        let _ = Command::new(self.engine)
            .args(["rmi", "--force", &self.name])
            .output();
    }
}

pub(super) const MANIFEST_TYPE: &str = "application/vnd.docker.distribution.manifest.v2+json";

impl Drop for Image {
    fn drop(&mut self) {
        self.remove();
        let _ = std::fs::remove_dir_all(&self.folder);
    }
}
