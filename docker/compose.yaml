# Gitea on http://localhost:3000, with a registered runner. From the root of the checkout:
#   ./dev package
#   openssl rand -hex 20 > docker/token
#   docker compose -f docker/compose.yaml up --build
# The first account that signs up is the administrator.
services:
  gitea:
    image: ${GITEA_IMAGE:-gitea/gitea:1.25}
    environment:
      GITEA__security__INSTALL_LOCK: "true"
      GITEA__database__DB_TYPE: sqlite3
      GITEA__server__ROOT_URL: http://localhost:3000/
      GITEA_RUNNER_REGISTRATION_TOKEN_FILE: /run/secrets/token
    secrets: [token]
    ports: ["127.0.0.1:3000:3000"]
    volumes: ["gitea:/data"]
    healthcheck:
      test: [CMD, curl, -fs, "http://localhost:3000/api/healthz"]
      interval: 2s
      retries: 60

  runner:
    image: gpu-runner
    build:
      context: ..
      dockerfile: docker/Dockerfile
    # The daemon builds each job's sandbox, and needs the GPUs' device nodes. For NVIDIA's driver
    # libraries add `gpus: all`.
    privileged: true
    init: true
    # Jobs reach Gitea under the same address as people do.
    network_mode: service:gitea
    environment:
      GPU_RUNNER_URL: http://localhost:3000
      GPU_RUNNER_NAME: compose
      GPU_RUNNER_TOKEN_FILE: /run/secrets/token
    secrets: [token]
    volumes: ["runner:/var/lib/gpu-runner"]
    # Jobs end with the container: node.drain_timeout for them to finish, and time to cancel the rest.
    stop_grace_period: 12m
    depends_on:
      gitea:
        condition: service_healthy

  # For debug sessions on nodes that people cannot reach; see docs/debugging.md. It starts only by name:
  #   RELAY_NODE_KEYS="$(cat relay_key.pub)" docker compose -f docker/compose.yaml up --build relay
  relay:
    image: gpu-runner-relay
    build: relay
    profiles: [relay]
    init: true
    restart: unless-stopped
    environment:
      RELAY_NODE_KEYS: ${RELAY_NODE_KEYS:-}
    ports: ["2222:2222"]
    volumes: ["relay:/var/lib/relay"]

secrets:
  token:
    file: token

volumes:
  gitea:
  runner:
  relay:
