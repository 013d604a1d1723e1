# Sors beside vLLM, on a machine with an NVIDIA GPU:  MODEL=Qwen/Qwen2.5-7B-Instruct docker compose up
# A model of another family needs its own TOOL_CALL_PARSER.
services:
  sors:
    build: .
    environment:
      VLLM_BACKEND: http://vllm:8000
    ports:
      - 127.0.0.1:9000:9000
    depends_on:
      - vllm
    read_only: true
    tmpfs:
      - /tmp
    stop_grace_period: 65s # longer than SHUTDOWN_TIMEOUT
    restart: unless-stopped

  vllm:
    image: vllm/vllm-openai:${VLLM_TAG:-latest}
    command:
      - ${MODEL:-Qwen/Qwen2.5-1.5B-Instruct}
      - --enable-prefix-caching
      - --enable-prompt-tokens-details
      - --enable-auto-tool-choice
      - --tool-call-parser=${TOOL_CALL_PARSER:-hermes}
    environment:
      - HF_TOKEN
      - VLLM_API_KEY
    volumes:
      - models:/root/.cache/huggingface
    ipc: host
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }

volumes:
  models:
