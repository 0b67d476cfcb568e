#!/usr/bin/env bash
# Writes the generated files. With --check it writes nothing, and fails if one is out of date.
set -euo pipefail
cd "$(dirname "$0")/.."

fresh=$(mktemp -d)
trap 'rm -rf "$fresh"' EXIT
mkdir "$fresh/dashboards"
go run -C tools/dashboards . "$fresh/dashboards"
# Helm reads nothing outside a chart, so that gets copies.
cp configs/alerts.yaml "$fresh"

if [[ ${1:-} == --check ]]; then
  if ! diff -rq "$fresh/dashboards" configs/dashboards || ! diff -rq "$fresh" charts/shardkeeper/files; then
    echo "Out of date; run make generate." >&2
    exit 1
  fi
  go test ./cmd/shardkeeper -count=1 -run UpToDate
else
  rm -rf configs/dashboards charts/shardkeeper/files
  mkdir charts/shardkeeper/files
  cp -R "$fresh/dashboards" configs/
  cp -R "$fresh"/* charts/shardkeeper/files/
  go test ./cmd/shardkeeper -count=1 -run UpToDate -update
fi
