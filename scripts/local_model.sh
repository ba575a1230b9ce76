#!/usr/bin/env bash
# Run a command beside a real, tiny model: SmolLM2-135M-Instruct, served by llama.cpp on loopback.
#
#     scripts/local_model.sh .venv/bin/pytest -m real_model
#
# The command finds the server in FAIRTRIAL_TEST_MODEL_URL. The first run needs micromamba, and
# puts about 1.2 GB in the cache folder; later runs reuse it.
set -euo pipefail

if [ $# -eq 0 ]; then
    echo "usage: $0 COMMAND [ARGUMENT...]" >&2
    exit 2
fi

scripts=$(cd "$(dirname "$0")" && pwd)
python=${PYTHON:-python3}
cache=${XDG_CACHE_HOME:-$HOME/.cache}/fairtrial
llama=$cache/llama
model=$cache/smollm2-135m-instruct.gguf
mkdir -p "$cache"
scratch=$(mktemp -d "$cache/run.XXXXXX")
server=

clean_up() {
    if [ -n "$server" ]; then
        kill "$server" 2>/dev/null || true
        wait "$server" 2>/dev/null || true
    fi
    rm -rf "$scratch"
}
trap clean_up EXIT

install_llama() {
    if ! command -v micromamba >/dev/null; then
        echo "$0: micromamba is needed to install llama.cpp. Install it and run this again." >&2
        exit 2
    fi
    rm -rf "$llama"
    # Without =cpu*, a far larger CUDA build is chosen.
    micromamba create --yes --quiet --prefix "$llama" --channel conda-forge 'llama.cpp=*=cpu*'
    touch "$llama/.installed"
}

build_model() {
    "$python" -m venv "$scratch/venv"
    "$scratch/venv/bin/pip" install --quiet gguf huggingface_hub ml_dtypes numpy safetensors
    "$scratch/venv/bin/python" "$scripts/make_gguf.py" "$scratch/model.gguf"
    mv "$scratch/model.gguf" "$model"
}

free_port() {
    "$python" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
}

wait_until_ready() {
    for _ in $(seq 600); do
        kill -0 "$server" 2>/dev/null || break
        if curl --silent --fail --noproxy '*' --max-time 5 "$1/health" >/dev/null; then
            return
        fi
        sleep 0.5
    done
    echo "$0: the model's server did not start. The end of its log:" >&2
    tail -n 20 "$scratch/server.log" >&2
    exit 1
}

# Two first runs at once would install over each other.
{
    if command -v flock >/dev/null; then flock 9; fi
    [ -f "$llama/.installed" ] || install_llama >&2
    [ -f "$model" ] || build_model >&2
} 9>"$cache/install.lock"

port=$(free_port)
# One thread: on a busy machine, several spend their time waiting for each other.
"$llama/bin/llama-server" --model "$model" --host 127.0.0.1 --port "$port" --ctx-size 8192 \
    --threads "${FAIRTRIAL_TEST_MODEL_THREADS:-1}" >"$scratch/server.log" 2>&1 &
server=$!
wait_until_ready "http://127.0.0.1:$port"

FAIRTRIAL_TEST_MODEL_URL=http://127.0.0.1:$port/v1 "$@"
