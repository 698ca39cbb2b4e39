apiVersion: 1
providers:
  - name: Agentpier
    type: file
    options: {path: /etc/grafana/provisioning/dashboards}
