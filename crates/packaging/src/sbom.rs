//! Adds to a program's SBOM what cargo-cyclonedx cannot know, and takes the builder's paths out of it.

use anyhow::{Context, Result};
use serde_json::{Value, json};

/// The SBOM that is shipped beside a binary, which was built for `target` and has this `sha256`. `generated` is
/// cargo-cyclonedx's JSON for a crate under `crates/`.
pub fn complete(generated: &str, target: &str, sha256: &str) -> Result<Value> {
    let mut sbom: Value = serde_json::from_str(&without_checkout_path(generated)?)?;
    let program = sbom
        .pointer_mut("/metadata/component")
        .and_then(Value::as_object_mut)
        .context("no program")?;
    program.insert("hashes".into(), json!([{"alg": "SHA-256", "content": sha256}]));
    // These targets link the GNU C Library statically, and it is not a crate.
    if target.ends_with("-linux-gnu") {
        let components = sbom
            .get_mut("components")
            .and_then(Value::as_array_mut)
            .context("no components")?;
        components.push(json!({"type": "library", "name": "glibc", "licenses": [{"expression": "LGPL-2.1-or-later"}]}));
    }
    Ok(sbom)
}

/// Components refer to each other by Cargo's package IDs, which for the workspace's own crates hold an absolute path.
fn without_checkout_path(generated: &str) -> Result<String> {
    let sbom: Value = serde_json::from_str(generated)?;
    let id = sbom["metadata"]["component"]["bom-ref"]
        .as_str()
        .context("the program has no bom-ref")?;
    let (checkout, _) = id
        .rsplit_once("/crates/")
        .with_context(|| format!("{id} is not under crates/"))?;
    Ok(generated.replace(&format!("{checkout}/"), "path+file:///"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn generated(checkout: &str) -> String {
        let program = format!("path+file://{checkout}/crates/operator#serin@0.1.0");
        let library = format!("path+file://{checkout}/crates/api#serin-api@0.1.0");
        let sbom = json!({
            "metadata": {"component": {"bom-ref": program, "name": "serin"}},
            "components": [{"bom-ref": library, "name": "serin-api"}],
            "dependencies": [{"ref": program, "dependsOn": [library]}],
        });
        sbom.to_string()
    }

    #[test]
    fn the_checkouts_path_leaves_no_trace_and_references_still_match() {
        let checkouts = ["/src", "/home/a%20b/crates/serin"];
        let [one, other] = checkouts.map(|it| complete(&generated(it), "x86_64-unknown-linux-gnu", "00").unwrap());
        assert_eq!(one, other);
        assert_eq!(one["dependencies"][0]["dependsOn"][0], one["components"][0]["bom-ref"]);
    }

    #[test]
    fn the_binarys_digest_is_added_and_glibc_where_it_is_linked() {
        for (target, last) in [
            ("x86_64-unknown-linux-gnu", "glibc"),
            ("aarch64-apple-darwin", "serin-api"),
        ] {
            let sbom = complete(&generated("/src"), target, "0a").unwrap();
            assert_eq!(sbom["metadata"]["component"]["hashes"][0]["content"], "0a");
            assert_eq!(sbom["components"].as_array().unwrap().last().unwrap()["name"], last);
        }
    }

    #[test]
    fn a_document_of_another_shape_is_refused() {
        for document in ["", "[]", r#"{"metadata": {"component": {"bom-ref": "serin"}}}"#] {
            assert!(
                complete(document, "x86_64-unknown-linux-gnu", "00").is_err(),
                "{document}"
            );
        }
    }
}
