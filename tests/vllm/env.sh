# Source this to enter an environment in which vLLM runs on a CPU. The first time, it takes 3 GB.
# It is the makers' CUDA wheel, with its kernels in Triton's interpreter: right, and very slow.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
venv=${SELFKNOW_VLLM_VENV:-${XDG_CACHE_HOME:-$HOME/.cache}/selfknow/vllm}
unset PYTHONDONTWRITEBYTECODE  # each of vLLM's processes would compile all that it imports

stamp=$(cat "$root/pyproject.toml" "$root/tests/vllm/env.sh" <(echo "$root") | cksum)
if [[ ! -f $venv/stamp || $(< "$venv/stamp") != "$stamp" ]]; then
    python3 -m venv "$venv"
    install=("$venv/bin/pip" install --quiet --no-compile --no-warn-conflicts)
    "${install[@]}" --no-deps "$(grep -o 'vllm==[0-9.]*' "$root/pyproject.toml")"
    # Its needs, but for those that are built for a GPU.
    gpu='torch|nvidia|pynv|nvtx|flashinfer|tilelang|quack|humming|tokenspeed|fastsafe|instanttensor'
    sed -n 's/^Requires-Dist: //p' "$venv"/lib/python*/site-packages/vllm-*.dist-info/METADATA |
        grep -viE "extra ==|^($gpu)" > "$venv/requirements.txt"
    "${install[@]}" torch==2.13.0 triton==3.9.0 pytest pytest-xdist -r "$venv/requirements.txt" \
        -e "$root" -e "$root/tests/vllm/cpu_ops"
    echo "$stamp" > "$venv/stamp"
fi >&2

export PATH="$venv/bin:$PATH" OMP_NUM_THREADS=${OMP_NUM_THREADS:-1} CUDA_VISIBLE_DEVICES=
export VLLM_TARGET_DEVICE=cpu TRITON_INTERPRET=1 VLLM_CPU_OMP_THREADS_BIND=nobind
export VLLM_ENABLE_V1_MULTIPROCESSING=0 VLLM_HOST_IP=127.0.0.1 GLOO_SOCKET_IFNAME=lo
export VLLM_NO_USAGE_STATS=1 VLLM_CPU_CI_ENV=1
export CPU_FLAGS='--enforce-eager --kv-cache-memory-bytes 1G -cc.custom_ops=["none"]'
