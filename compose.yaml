# The service, a shop, and an agent that works in the shop without holding its login.
# `make stack` builds the images, writes .env and .secrets/, starts this and signs in. See docs/compose.md.
name: browser-runner

x-confined: &confined
  image: browser-runner-service
  pull_policy: never
  user: "10001:10001"
  read_only: true
  tmpfs: ["/tmp:size=256m,mode=1777"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-closed-network: &closed-network
  internal: true
  # The host takes no address here. An internal network could otherwise still reach the host's own ports.
  driver_opts: {com.docker.network.bridge.inhibit_ipv4: "true"}

services:
  runner:
    <<: *confined
    command: [serve, "--listen=0.0.0.0:8420", "--url=http://runner:8420", --policy=/etc/runner/shop.toml]
    environment:
      RUNNER_KEY_FILE: /run/secrets/key
      RUNNER_TOKEN_FILE: /run/secrets/client-token
      RUNNER_CONSOLE_URL: http://127.0.0.1:${CONSOLE_PORT:-8420}/console/
    secrets: [key, client-token]
    volumes:
      - state:/var/lib/runner
      - ./examples/compose/shop.toml:/etc/runner/shop.toml:ro
      # WHOEVER HOLDS THIS SOCKET IS ROOT ON THE ENGINE'S HOST. Never give it to the agent.
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
    group_add: ["${DOCKER_GID:?run `make stack` first, which writes it to .env}"]
    ports: ["127.0.0.1:${CONSOLE_PORT:-8420}:8420"]
    networks: [agents, sites, outside]
    stop_grace_period: 30s # Above --grace, so that the service itself removes its sandboxes.
    healthcheck:
      test: [CMD, python, -Sc, "import urllib.request as u; u.build_opener(u.ProxyHandler({})).open('http://127.0.0.1:8420/healthz')"]
      interval: 5s
      start_period: 5m

  # Django's admin. It borrows the image's Python, and starts with fresh data each time.
  shop:
    <<: *confined
    entrypoint: [tini, --, sh, -c]
    command: ["APP_PASSWORD=$$(cat /run/secrets/shop-password) exec uvicorn shop.asgi:application --host 0.0.0.0"]
    working_dir: /tmp
    environment:
      APP_ORIGIN: http://shop.test:8000
      PYTHONPATH: /srv/packages:/srv/apps
    secrets: [shop-password]
    volumes:
      - ./.cache/shop:/srv/packages:ro
      - ./tests/support/apps/servers:/srv/apps:ro
      - ./examples/compose/sign_in.py:/srv/sign_in.py:ro
    networks:
      sites: {aliases: [shop.test]}
    dns: [127.0.0.1]
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/8000"]
      interval: 2s
      start_period: 5m

  # `docker compose run --rm agent`. It has the client token and a way to the service, and nothing else.
  agent:
    <<: *confined
    profiles: [agent]
    command: [run, job.py]
    working_dir: /agent
    environment:
      RUNNER_SERVER: http://runner:8420
      RUNNER_TOKEN_FILE: /run/secrets/client-token
    secrets: [client-token]
    volumes: ["./examples/compose/agent:/agent:ro"]
    networks: [agents]
    # Older engines pass on an internal network's DNS queries, which can carry data out. Nothing answers here.
    dns: [127.0.0.1]

networks:
  agents: *closed-network
  sites: *closed-network
  outside: {} # For the console's port, and for sites on the internet.

volumes:
  state:

secrets:
  key: {file: .secrets/key}
  client-token: {file: .secrets/client-token}
  shop-password: {file: .secrets/shop-password}
