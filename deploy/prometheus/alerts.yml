groups:
  - name: agentpier
    rules:
      - alert: AgentpierDown
        expr: absent(up{job="agentpier"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica answers a scrape.
          description: If the gateway is up, check that the scrape key is the admin's or has can_scrape.

      - alert: AgentpierReplicaDown
        expr: up{job="agentpier"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer a scrape."

      - alert: AgentpierStoreDown
        expr: agentpier_state_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use its store."
          description: Keys with limits are being refused. GET /runtime names the cause.

      - alert: AgentpierRunsFailing
        # A run that no provider was asked for is nearly always the caller's mistake, or over a limit.
        expr: |
          sum by (runner_source) (rate(agentpier_runs_total{outcome="error", provider!="none"}[5m]))
            / sum by (runner_source) (rate(agentpier_runs_total{provider!="none"}[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of runs on {{ $labels.runner_source }} fail."
          description: GET /runs?outcome=error gives their codes.

      - alert: AgentpierProviderFailing
        expr: |
          sum by (provider) (rate(agentpier_llm_calls_total{outcome="error"}[5m]))
            / sum by (provider) (rate(agentpier_llm_calls_total[5m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.provider }} fail."
          description: Retries and fallbacks may be hiding this from callers.

      - alert: AgentpierToolFailing
        expr: |
          sum by (tool) (rate(agentpier_tool_calls_total{outcome="error"}[10m]))
            / sum by (tool) (rate(agentpier_tool_calls_total[10m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.tool }} fail."

      - alert: AgentpierOnTheMock
        expr: sum(rate(agentpier_runs_total{runner_source="mock-fallback"}[5m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Callers are getting the mock's answers.
          description: No provider was found. GET /runtime says what was looked for.

      - alert: AgentpierSlowFirstToken
        expr: |
          histogram_quantile(0.95,
            sum by (runner_source, le) (rate(agentpier_time_to_first_token_seconds_bucket[10m]))) > 30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One run in twenty on {{ $labels.runner_source }} waits {{ $value | humanizeDuration }} for a model."

      - alert: AgentpierReplicaBusy
        expr: rate(process_cpu_seconds_total{job="agentpier"}[5m]) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near the one core that a replica can use. Add replicas."

      - alert: AgentpierSpendHigh
        expr: sum(increase(agentpier_cost_usd_total[1h])) > 50
        labels: {severity: warning}
        annotations:
          summary: "Model calls cost {{ $value | humanize }} USD in the last hour."
          description: GET /usage?group_by=key shows who spent it.
