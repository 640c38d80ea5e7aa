#!/usr/bin/env bash
# Prints the scripts of lua/ as settings of Argo CD: `argocd-cm` for a patch of that ConfigMap, `values` for its Helm chart.
set -euo pipefail
cd "$(dirname "$0")/lua"

indent() { sed 's/^./  &/'; }

# Prints its input as the YAML text under the key $1.
block() {
  echo "$1: |"
  indent
}

actions() {
  echo "discovery.lua: |"
  indent <discovery.lua
  echo "definitions:"
  for action in abort approve promote retry; do
    echo "- name: $action"
    { echo "local action = \"$action\"" && cat request.lua; } | block action.lua | indent
  done
}

settings() {
  block resource.customizations.health.flagger.app_Canary <canary.lua
  block resource.customizations.health.serin.dev_Rollout <rollout.lua
  block resource.customizations.health.apps_Deployment <deployment.lua
  block resource.customizations.health.apps_DaemonSet <daemon_set.lua
  block resource.customizations.health.apps_StatefulSet <stateful_set.lua
  block resource.customizations.health.serving.knative.dev_Service <knative_service.lua
  block resource.customizations.health.keda.sh_ScaledObject <scaled_object.lua
  actions | block resource.customizations.actions.flagger.app_Canary
}

echo "# Generated from config/argocd/lua by make manifests. Do not edit."
case ${1:-} in
argocd-cm)
  printf '%s\n' "apiVersion: v1" "kind: ConfigMap" "metadata:" "  name: argocd-cm" "data:"
  settings | indent
  ;;
values)
  printf '%s\n' "configs:" "  cm:"
  settings | indent | indent
  ;;
*)
  echo "usage: $0 argocd-cm|values" >&2
  exit 2
  ;;
esac
