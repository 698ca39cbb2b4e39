# `docker compose up` gives an assistant on a local model, with no key. See docs/docker.md.
name: agentpier

services:
  gateway:
    build: .
    image: agentpier
    ports:
      - "127.0.0.1:${AP_PORT:-8000}:8000"
    env_file:
      - path: .env
        required: false
    environment:
      # These describe the inside of the container, so they win over .env.
      AP_HOST: 0.0.0.0
      AP_PORT: "8000"
      AP_DATA_DIR: /data
      OLLAMA_HOST: ollama:11434
      OLLAMA_MODEL: ${OLLAMA_MODEL:-qwen3:4b}
      # No key is needed only because the port is published on loopback. Before you publish it
      # anywhere else, set AP_API_KEY in .env.
      AP_ALLOW_ANONYMOUS: ${AP_ALLOW_ANONYMOUS:-true}
      AP_ALLOWED_HOSTS: gateway,${AP_ALLOWED_HOSTS:-}
    volumes:
      - ./config:/app/config:ro
      - data:/data
    depends_on:
      pull:
        condition: service_completed_successfully
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s # Longer than AP_DRAIN_SECONDS, so that running answers can finish.
    restart: unless-stopped

  ollama:
    image: &ollama ollama/ollama:0.24.0
    volumes:
      - models:/root/.ollama
    healthcheck:
      test: [CMD, ollama, list]
      interval: 5s
      retries: 12
    restart: unless-stopped

  pull:
    image: *ollama
    environment:
      OLLAMA_HOST: ollama:11434
      OLLAMA_MODEL: ${OLLAMA_MODEL:-qwen3:4b}
    entrypoint: [sh, -c]
    # Asking first lets the stack start without a network once it has the model.
    command: ['ollama show "$$OLLAMA_MODEL" >/dev/null 2>&1 || ollama pull "$$OLLAMA_MODEL"']
    depends_on:
      ollama:
        condition: service_healthy

  # `docker compose --profile monitoring up` adds these two. See docs/observability.md.
  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    ports:
      - "127.0.0.1:9090:9090"
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - metrics:/prometheus
    configs:
      - {source: scrape_key, target: /run/scrape_key}
    restart: unless-stopped

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:12.1.1
    ports:
      - "127.0.0.1:3000:3000"
    environment:
      # Whoever reaches the port may look, and nobody can log in.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/agentpier.json
    volumes:
      - ./deploy/grafana:/etc/grafana/provisioning:ro
    restart: unless-stopped

configs:
  scrape_key:
    content: ${AP_SCRAPE_KEY:-${AP_API_KEY:-none}}

volumes:
  data:
  models:
  metrics:
