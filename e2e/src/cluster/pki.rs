//! A throw-away certificate authority, and the identities that it issues.

use std::{fs, path::PathBuf};

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PKCS_ECDSA_P256_SHA256};
use serde_json::{Value, json};

use crate::sandbox::scratch;

/// The cluster can be reached only from inside its sandbox.
const ADMIN_TOKEN: &str = "admin";

/// The authority.
pub struct Pki(CertifiedIssuer<'static, KeyPair>);

impl Pki {
    /// Writes `ca.crt`, and the API server's `server.crt`, `server.key` and `tokens.csv`.
    pub fn create() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let pki = Self(CertifiedIssuer::self_signed(params, new_key()?)?);
        fs::write(scratch("ca.crt"), pki.0.pem())?;
        fs::write(
            scratch("tokens.csv"),
            format!("{ADMIN_TOKEN},admin,admin,system:masters\n"),
        )?;
        pki.issue("server", "servers")?;
        Ok(pki)
    }

    fn issue(&self, name: &str, group: &str) -> Result<(PathBuf, PathBuf)> {
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()])?;
        params.distinguished_name.push(DnType::CommonName, name);
        params.distinguished_name.push(DnType::OrganizationName, group);
        let key = new_key()?;
        let paths = (scratch(&format!("{name}.crt")), scratch(&format!("{name}.key")));
        fs::write(&paths.0, params.signed_by(&key, &self.0)?.pem())?;
        fs::write(&paths.1, key.serialize_pem())?;
        Ok(paths)
    }

    /// Writes a kubeconfig for `user`, a member of `group` on `server`, and returns its path.
    pub fn kubeconfig(&self, server: &str, user: &str, group: &str) -> Result<PathBuf> {
        let (certificate, key) = self.issue(user, group)?;
        write_kubeconfig(
            server,
            user,
            "default",
            json!({"client-certificate": certificate, "client-key": key}),
        )
    }
}

/// Writes the kubeconfig of `admin`, who makes most calls. It has a token, since a certificate is verified anew on each.
pub fn admin_kubeconfig() -> Result<PathBuf> {
    write_kubeconfig(super::API_SERVER, "admin", "default", json!({"token": ADMIN_TOKEN}))
}

/// Where the kubeconfig of `user` is kept.
pub fn kubeconfig_of(user: &str) -> PathBuf {
    scratch(&format!("{user}.kubeconfig"))
}

/// Writes the kubeconfig of `user`, who has these `credentials`.
pub fn write_kubeconfig(server: &str, user: &str, namespace: &str, credentials: Value) -> Result<PathBuf> {
    let cluster = json!({"server": server, "certificate-authority": scratch("ca.crt")});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "serin",
        "contexts": [{"name": "serin", "context": {"cluster": "serin", "user": user, "namespace": namespace}}],
        "clusters": [{"name": "serin", "cluster": cluster}],
        "users": [{"name": user, "user": credentials}],
    });
    fs::write(kubeconfig_of(user), config.to_string())?;
    Ok(kubeconfig_of(user))
}

/// The API server verifies a client's certificate on every call, and the default curve makes that slow.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)
}
