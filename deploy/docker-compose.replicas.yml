# Two replicas that act as one server. See docs/replicas.md. From the repository's root:
#   docker compose --env-file .env -f deploy/docker-compose.replicas.yml up
name: agentpier-replicas

services:
  proxy:
    image: nginx:1.28-alpine
    ports:
      - "127.0.0.1:${AP_PORT:-8000}:8000"
    volumes:
      - ./nginx.conf:/etc/nginx/conf.d/default.conf:ro
    sysctls:
      net.ipv4.tcp_tw_reuse: 1 # Each request has a connection of its own, so ports could run out.
    depends_on:
      gateway:
        condition: service_healthy
    stop_grace_period: 35s
    restart: unless-stopped

  gateway:
    build: ..
    image: agentpier
    deploy:
      replicas: 2
    env_file:
      - path: ../.env
        required: false
    environment:
      AP_HOST: 0.0.0.0
      AP_PORT: "8000"
      AP_DATA_DIR: /data
      AP_API_KEY: ${AP_API_KEY:?set the admin key in .env}
      AP_VALKEY_URL: valkey://valkey:6379/0
      AP_DRAIN_SECONDS: "25"
    volumes:
      - ../config:/app/config:ro
    networks: [default, state]
    depends_on:
      valkey:
        condition: service_healthy
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 35s # Longer than AP_DRAIN_SECONDS, so that running answers can finish.
    restart: unless-stopped

  valkey:
    image: valkey/valkey:9.1-alpine
    # A Valkey that forgets also forgets what keys have spent.
    command: [valkey-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    volumes:
      - state:/data
    networks: [state] # It has no password, so only the replicas may reach it.
    healthcheck:
      test: [CMD, valkey-cli, ping]
      interval: 5s
    restart: unless-stopped

  prometheus:
    extends: {file: ../docker-compose.yml, service: prometheus}

  grafana:
    extends: {file: ../docker-compose.yml, service: grafana}

networks:
  state:
    internal: true

configs:
  scrape_key:
    content: ${AP_SCRAPE_KEY:-${AP_API_KEY}}

volumes:
  state:
  metrics:
