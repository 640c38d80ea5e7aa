//! The container image: one layer, with the operator and what its libraries read.

use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    VERSION,
    archive::{Files, gzip, sha256},
    platform::Platform,
};

/// A number, because a kubelet cannot check `runAsNonRoot` against a name.
const USER: u32 = 10001;
const MEDIA_PREFIX: &str = "application/vnd.oci.image";

fn files(binary: Vec<u8>) -> Files {
    let mut files = Files::default();
    files.program("serin", binary);
    files.file("LICENSE", include_str!("../../../LICENSE"));
    files.file("NOTICE", include_str!("../../../NOTICE"));
    files.file("etc/ssl/certs/ca-certificates.crt", ca_roots());
    files.file("etc/passwd", format!("serin:x:{USER}:{USER}::/:/sbin/nologin\n"));
    files.file("etc/group", format!("serin:x:{USER}:\n"));
    // Without it, the order depends on glibc's version, and a pod's `hostAliases` may lose to DNS.
    files.file("etc/nsswitch.conf", "hosts: files dns\n");
    files
}

/// Mozilla's CA roots, as `Cargo.lock` pins them. The build machine's own might include a private authority.
fn ca_roots() -> Vec<u8> {
    let mut pem = String::new();
    for certificate in webpki_root_certs::TLS_SERVER_ROOT_CERTS {
        pem += "-----BEGIN CERTIFICATE-----\n";
        pem.extend(certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n"));
        pem += "-----END CERTIFICATE-----\n";
    }
    pem.into()
}

fn container_config() -> Value {
    json!({
        "User": format!("{USER}:{USER}"),
        "Entrypoint": ["/serin"],
        "WorkingDir": "/",
        "Labels": {
            "org.opencontainers.image.title": "serin",
            "org.opencontainers.image.version": VERSION,
            "org.opencontainers.image.licenses": env!("CARGO_PKG_LICENSE"),
        },
    })
}

/// An OCI layout in a tar file, which is also an archive for `docker load`.
pub fn archive(platform: Platform, binary: Vec<u8>) -> Result<Vec<u8>> {
    let Platform { os, architecture, .. } = platform;
    ensure!(
        os == "linux",
        "an image needs a binary for Linux: set TARGET, or run `make image` in a container"
    );
    platform.check(&binary)?;

    let mut layout = Files::default();
    let mut store = |kind: &str, content: Vec<u8>| {
        let (digest, size) = (sha256(&content), content.len());
        let path = format!("blobs/sha256/{digest}");
        layout.file(&path, content);
        (
            json!({"mediaType": format!("{MEDIA_PREFIX}.{kind}"), "digest": format!("sha256:{digest}"), "size": size}),
            path,
        )
    };
    let tar = files(binary).tar()?;
    let (layer, layer_path) = store("layer.v1.tar+gzip", gzip(&tar)?);
    let rootfs = json!({"type": "layers", "diff_ids": [format!("sha256:{}", sha256(&tar))]});
    let config = json!({"os": os, "architecture": architecture, "config": container_config(), "rootfs": rootfs});
    let (config, config_path) = store("config.v1+json", config.to_string().into());
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": format!("{MEDIA_PREFIX}.manifest.v1+json"),
        "config": config,
        "layers": [layer],
    });
    let (mut manifest, _) = store("manifest.v1+json", manifest.to_string().into());

    // A tag has no room for the `+` of a version's build metadata.
    let tag = VERSION.replace('+', "_");
    manifest["platform"] = json!({"os": os, "architecture": architecture});
    manifest["annotations"] = json!({
        "org.opencontainers.image.ref.name": tag,
        "io.containerd.image.name": format!("docker.io/library/serin:{tag}"),
    });
    let index =
        json!({"schemaVersion": 2, "mediaType": format!("{MEDIA_PREFIX}.index.v1+json"), "manifests": [manifest]});
    let docker = json!([{"Config": config_path, "RepoTags": [format!("serin:{tag}")], "Layers": [layer_path]}]);
    layout.file("oci-layout", json!({"imageLayoutVersion": "1.0.0"}).to_string());
    layout.file("index.json", index.to_string());
    layout.file("manifest.json", docker.to_string());
    layout.tar()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        archive::tests::{gunzip, unpack},
        platform::tests::static_arm64,
    };

    #[test]
    fn the_index_leads_by_digests_to_a_program_that_anyone_may_run() {
        let platform = Platform::of("aarch64-unknown-linux-gnu").unwrap();
        let layout = unpack(&archive(platform, static_arm64()).unwrap());
        let parse = |content: &[u8]| serde_json::from_slice::<Value>(content).unwrap();
        let follow = |descriptor: &Value| {
            let digest = descriptor["digest"].as_str().unwrap().strip_prefix("sha256:").unwrap();
            let (_, blob) = &layout[&format!("blobs/sha256/{digest}")];
            assert_eq!(
                (sha256(blob), json!(blob.len())),
                (digest.into(), descriptor["size"].clone())
            );
            blob
        };
        let manifest = parse(follow(&parse(&layout["index.json"].1)["manifests"][0]));
        let (config, layer) = (
            parse(follow(&manifest["config"])),
            gunzip(follow(&manifest["layers"][0])),
        );
        assert_eq!(
            config["rootfs"]["diff_ids"],
            json!([format!("sha256:{}", sha256(&layer))])
        );
        assert_eq!(
            [&config["architecture"], &config["config"]["User"]],
            ["arm64", "10001:10001"]
        );
        let docker = parse(&layout["manifest.json"].1);
        assert_eq!(parse(&layout[docker[0]["Config"].as_str().unwrap()].1), config);
        assert_eq!(gunzip(&layout[docker[0]["Layers"][0].as_str().unwrap()].1), layer);

        let root = unpack(&layer);
        let entry_point = config["config"]["Entrypoint"][0].as_str().unwrap();
        assert_eq!(root[&entry_point[1..]], (0o755, static_arm64()));
        assert!(
            root.values().all(|(mode, _)| mode & 0o006 == 0o004),
            "others read everything and write nothing"
        );
        let ca_roots = String::from_utf8_lossy(&root["etc/ssl/certs/ca-certificates.crt"].1);
        assert!(ca_roots.matches("BEGIN CERTIFICATE").count() > 50);
    }
}
