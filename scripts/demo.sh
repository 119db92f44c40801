#!/usr/bin/env bash
# Set everything up, cluster a generated example in demo/, and plot the result.
source "$(dirname "$0")/setup.sh"

activate_project plot
mkdir -p demo
python scripts/example.py demo/points.parquet
(
    set -x
    dbscan-spark cluster demo/points.parquet demo/clusters.parquet \
        --columns x,y --eps 0.3 --min-samples 20 --plot demo/clusters.png --overwrite
)

echo "The plot is $PWD/demo/clusters.png"
if [[ -t 1 && $OSTYPE == darwin* ]]; then
    open demo/clusters.png
elif [[ -t 1 && -n ${DISPLAY:-}${WAYLAND_DISPLAY:-} ]]; then
    xdg-open demo/clusters.png &>/dev/null &
fi
