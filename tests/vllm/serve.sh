#!/usr/bin/env bash
# `selfknow serve --engine vllm ARGS` on a CPU, in float32. It installs vLLM first, if need be.
set -euo pipefail
source "$(dirname "$0")/env.sh"

own=()
while [[ $# -gt 0 && $1 != -- ]]; do
    own+=("$1")
    shift
done
read -ra flags <<< "$CPU_FLAGS"
exec selfknow serve --engine vllm --dtype float32 "${own[@]}" -- "${flags[@]}" "${@:2}"
