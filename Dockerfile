FROM python:3.11-slim AS build
WORKDIR /src
COPY requirements/installer.txt requirements/runtime.txt requirements/
# uv stays in the image: many MCP servers are started with `uvx`.
RUN python -m venv /opt/agentpier \
    && /opt/agentpier/bin/pip install --no-cache-dir --require-hashes -r requirements/installer.txt
ENV PATH=/opt/agentpier/bin:$PATH VIRTUAL_ENV=/opt/agentpier UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
RUN uv pip install --require-hashes -r requirements/runtime.txt
COPY pyproject.toml README.md LICENSE* ./
COPY app app
RUN uv pip install --no-deps .

FROM python:3.11-slim
# tini reaps what MCP servers and Claude Code leave behind.
RUN apt-get update \
    && apt-get install -y --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /data agentpier
COPY --from=build /opt/agentpier /opt/agentpier
WORKDIR /app
COPY config config
# HOME is on the volume too, so that `uvx` keeps its downloads.
ENV PATH=/opt/agentpier/bin:$PATH HOME=/data AP_DATA_DIR=/data AP_HOST=0.0.0.0 AP_PORT=8000
USER 10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['AP_PORT'])); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["tini", "--", "agentpier"]
CMD ["serve"]
