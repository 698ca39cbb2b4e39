# An NVIDIA GPU and a larger model:
#   docker compose -f docker-compose.yml -f docker-compose.gpu.yml up
services:
  gateway:
    environment: &model
      OLLAMA_MODEL: ${OLLAMA_MODEL:-qwen3:14b}

  pull:
    environment: *model

  ollama:
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
