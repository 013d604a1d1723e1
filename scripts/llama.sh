#!/usr/bin/env bash
# A real engine for the tests and benchmarks: llama.cpp from conda-forge, with SmolLM2 from Hugging Face.
#
#   scripts/llama.sh install        about 1.5 GB, into .engines/ or $SORS_ENGINES; needs micromamba
#   scripts/llama.sh serve [PORT]   on loopback, with one slot; further words go to llama-server
#
# SMOLLM2=360M chooses a larger model.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
home=${SORS_ENGINES:-$here/../.engines}
size=${SMOLLM2:-135M}
model=$home/smollm2-$size.gguf

install() {
  mkdir -p "$home"
  if [ ! -x "$home/llama/bin/llama-server" ]; then
    command -v micromamba >/dev/null || { echo "llama.sh needs micromamba: https://mamba.readthedocs.io" >&2; exit 1; }
    micromamba create -q -y -p "$home/llama" -c conda-forge --override-channels 'llama.cpp=9222=cpu*'
  fi
  if [ ! -f "$model" ]; then
    python3 -m venv "$home/tools"
    "$home/tools/bin/pip" install -q huggingface_hub gguf numpy
    "$home/tools/bin/hf" download "HuggingFaceTB/SmolLM2-$size-Instruct" \
      --include '*.json' --include '*.safetensors' --local-dir "$home/model-$size"
    "$home/tools/bin/python" "$here/to_gguf.py" "$home/model-$size" "$model.part"
    mv "$model.part" "$model"
  fi
}

case ${1:-} in
  install) install ;;
  serve)
    install
    exec "$home/llama/bin/llama-server" -m "$model" --alias smollm2 --host 127.0.0.1 --port "${2:-8000}" \
      --offline -c 8192 -fa on --parallel 1 --cache-ram 0 "${@:3}"
    ;;
  *) echo "usage: $0 install | serve [PORT]" >&2; exit 2 ;;
esac
