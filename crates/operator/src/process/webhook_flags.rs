//! The flags for the admission webhook.

use std::path::PathBuf;

use clap::{ArgGroup, Args};

use crate::admission::Issuer;

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("issuer").requires("webhook_port"))]
pub(super) struct WebhookFlags {
    /// The port for the admission webhook [default: it is not served]
    #[arg(long, value_name = "PORT", requires = "issuer")]
    webhook_port: Option<u16>,
    /// Issue the webhook's certificate for this Service in serin's namespace; its Secret and registration have the same name
    #[arg(long, value_name = "NAME", group = "issuer", value_parser = super::flags::dns_label)]
    webhook_service: Option<String>,
    /// Take the webhook's certificate from tls.crt and tls.key in this folder
    #[arg(long, value_name = "FOLDER", group = "issuer")]
    webhook_cert_dir: Option<PathBuf>,
}

impl WebhookFlags {
    /// Its port and the source of its certificate, if it is served.
    pub fn settings(&self) -> Option<(u16, Issuer)> {
        let own = self.webhook_service.clone().map(Issuer::Own);
        self.webhook_port
            .zip(own.or(self.webhook_cert_dir.clone().map(Issuer::Folder)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::flags::Flags;

    #[test]
    fn a_port_goes_with_exactly_one_source_of_certificates() {
        let read = |line: &str| Flags::read(line.split(' ').map(Into::into), |_| None).map(|it| it.webhook.settings());
        assert_eq!(read("serin").unwrap(), None);
        assert_eq!(
            read("serin -webhook-port=1 -webhook-service=a").unwrap(),
            Some((1, Issuer::Own("a".into())))
        );
        for flags in [
            "-webhook-port=1",
            "-webhook-service=a",
            "-webhook-port=1 -webhook-service=a -webhook-cert-dir=b",
        ] {
            assert!(read(&format!("serin {flags}")).is_err(), "{flags}");
        }
    }
}
