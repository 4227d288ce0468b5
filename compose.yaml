# The gateway with two workers and Redis. See docs/guides/deployment.md.
services:
  crabllm:
    build: .
    command: serve --config /etc/crabllm/crabllm.toml --bind 0.0.0.0:8080 --workers 2
    ports:
      - "8080:8080"
    configs:
      - source: crabllm
        target: /etc/crabllm/crabllm.toml
    environment:
      CRABLLM_ADMIN_TOKEN: ${CRABLLM_ADMIN_TOKEN:?set it to a long random secret}
      CRABLLM_API_KEY: ${CRABLLM_API_KEY:?set it to another long random secret}
      CRABCTL_TOKEN: ${CRABLLM_ADMIN_TOKEN}
    depends_on:
      redis:
        condition: service_healthy
    restart: unless-stopped
    stop_grace_period: 40s

  redis:
    image: redis:7-alpine
    command: redis-server --appendonly yes --maxmemory-policy noeviction
    volumes:
      - redis-data:/data
    healthcheck:
      test: ["CMD", "redis-cli", "ping"]
      interval: 5s
    restart: unless-stopped

configs:
  crabllm:
    content: |
      admin_token = "$${CRABLLM_ADMIN_TOKEN}"

      [[keys]]
      name = "default"
      key = "$${CRABLLM_API_KEY}"

      [storage]
      kind = "redis"
      path = "redis://redis:6379"

      [extensions.logging]

volumes:
  redis-data:
