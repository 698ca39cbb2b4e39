global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: agentpier
    # Each replica counts its own runs, so each is scraped by its address, never through the proxy.
    dns_sd_configs:
      - {names: [gateway], type: A, port: 8000, refresh_interval: 10s}
    authorization:
      credentials_file: /run/scrape_key
