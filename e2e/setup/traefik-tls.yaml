# No test speaks TLS to Traefik. But with no default certificate it makes an RSA key at each change of a route or
# an endpoint, and on a busy machine it then follows them seconds late.
tls:
  stores:
    default:
      defaultCertificate: { certFile: server.crt, keyFile: server.key }
