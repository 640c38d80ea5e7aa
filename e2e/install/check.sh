#!/usr/bin/env bash
# Runs a release with serin as users get it. `make install-check` calls it.
# Usage: check.sh [image] [dist] [git]
set -euo pipefail
repo=$PWD
outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT

release_with() {
  SERIN_BIN=$1 make e2e T=a_good_version_is_promoted_step_by_step::rolling
}

image() {
  mkdir -p "$outside/layout" "$outside/root$repo/.tools/run"
  tar -xf dist/serin-*.oci.tar -C "$outside/layout"
  tar -xzf "$outside/layout/$(grep -o '"Layers":\["[^"]*' "$outside/layout/manifest.json" | cut -d'"' -f4)" -C "$outside/root"
  # As a kubelet would. The name shows that the static binary can look one up.
  echo "127.0.0.1 prometheus" >"$outside/root/etc/hosts"
  cat >"$outside/contained" <<EOF
#!/bin/sh
exec unshare --mount sh -ec '
  mount --bind -o ro "$outside/root" "$outside/root"
  mount --rbind "$repo/.tools/run" "$outside/root$repo/.tools/run"
  exec unshare --map-user=10001 --map-group=10001 --root="$outside/root" /serin "\$@" --metrics-server=http://prometheus:9090
' - "\$@"
EOF
  chmod +x "$outside/contained"
  release_with "$outside/contained"
}

dist() {
  (cd dist && sha256sum --check --quiet SHA256SUMS)
  grep -q '"pkg:cargo/tokio@' dist/serin-*.cdx.json
  if grep -F "file://$repo/" dist/*.cdx.json; then
    echo "an SBOM names the checkout's path" >&2 && exit 1
  fi
  tar -xzf dist/serin-*-linux-*.tar.gz -C "$outside" --strip-components=1
  release_with "$outside/serin"
  diff <(.tools/cluster/bin/helm template serin dist/serin-*.tgz) <(.tools/cluster/bin/helm template serin config/chart)
}

from_git() {
  # In a folder that other builds have used, cargo would take their artifacts and never look at the clone.
  (cd "$outside" && env -u CARGO_TARGET_DIR cargo install --locked --git "file://$repo" serin --root "$outside/installed")
  release_with "$outside/installed/bin/serin"
}

for source in "$@"; do
  case $source in
  image) image ;;
  dist) dist ;;
  git) from_git ;;
  *) echo "FROM takes image, dist and git, not $source" >&2 && exit 2 ;;
  esac
done
