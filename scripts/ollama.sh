#!/usr/bin/env bash
# A real Ollama for the tests and benchmarks, from conda-forge, with the SmolLM2 of llama.sh. Nothing is pulled.
#
#   scripts/ollama.sh install              into .engines/ or $SORS_ENGINES; needs micromamba
#   scripts/ollama.sh serve [PORT [LOG]]   on loopback; its log tells how many tokens each request computed
#   scripts/ollama.sh cli WORDS...         Ollama's own command, which calls $OLLAMA_HOST
#
# The models are smollm2, and two that are only good for rendering: tools-first, and first-system-only.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
engines=${SORS_ENGINES:-$here/../.engines}
home=$engines/ollama-home
ollama=(env HOME="$home" OLLAMA_MODELS="$home/models" OLLAMA_NO_CLOUD=1 "$engines/ollama/bin/ollama")

create() {
  cat >"$home/Modelfile"
  "${ollama[@]}" create "$1" -f "$home/Modelfile" >>"$home/install.log" 2>&1
}

install() (
  [ ! -f "$home/installed" ] || return 0
  SMOLLM2=135M bash "$here/llama.sh" install
  [ -x "$engines/ollama/bin/ollama" ] ||
    micromamba create -q -y -p "$engines/ollama" -c conda-forge --override-channels 'ollama=0.24.0=cpu*'
  mkdir -p "$home"
  # Only a running Ollama can create a model.
  OLLAMA_HOST=127.0.0.1:$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
  export OLLAMA_HOST
  "${ollama[@]}" serve >"$home/install.log" 2>&1 &
  trap "kill $!" EXIT
  for _ in $(seq 100); do
    if "${ollama[@]}" list >/dev/null 2>&1; then break; else sleep 0.2; fi
  done
  # The model's own template has no tools.
  create smollm2 <<'END'
FROM ../smollm2-135M.gguf
TEMPLATE """<|im_start|>system
{{ .System }}{{ range .Tools }}
{{ json . }}{{ end }}<|im_end|>
{{ range .Messages }}{{ if ne .Role "system" }}<|im_start|>{{ .Role }}
{{ .Content }}{{ range .ToolCalls }}{"name":"{{ .Function.Name }}","arguments":{{ .Function.Arguments }}}{{ end }}<|im_end|>
{{ end }}{{ end }}<|im_start|>assistant
"""
PARAMETER stop <|im_end|>
PARAMETER num_thread 1
END
  printf 'FROM smollm2\nRENDERER qwen3.5\n' | create tools-first
  printf 'FROM smollm2\nRENDERER qwen3-coder\n' | create first-system-only
  touch "$home/installed"
)

case ${1:-} in
  install) install ;;
  serve)
    install
    [ -z "${3:-}" ] || exec >>"$3" 2>&1
    OLLAMA_HOST=127.0.0.1:${2:-11434} OLLAMA_DEBUG=1 exec "${ollama[@]}" serve
    ;;
  cli) exec "${ollama[@]}" "${@:2}" ;;
  *) echo "usage: $0 install | serve [PORT [LOG]] | cli WORDS..." >&2; exit 2 ;;
esac
