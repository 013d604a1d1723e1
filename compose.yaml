# Sors beside vLLM, on a machine with an NVIDIA GPU:  MODEL=Qwen/Qwen2.5-7B-Instruct docker compose up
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
    command: ["${MODEL:-HuggingFaceTB/SmolLM2-1.7B-Instruct}", --enable-prefix-caching, --enable-prompt-tokens-details]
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
