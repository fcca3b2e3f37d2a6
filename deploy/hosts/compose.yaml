# docs/hosts.md explains this file. Its variables come from the environment, or from a file .env beside it.
name: trierec-hosts

x-store: &store
  TRIEREC_STORE: postgresql://trierec@database/trierec
  PGPASSWORD: ${POSTGRES_PASSWORD:?Choose a password for the database}

x-trierec: &trierec
  build: ../..
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    database: {condition: service_healthy}

x-server: &server
  <<: *trierec
  command: [serve, shop, --host, 0.0.0.0, --port, "8000", --cors, "${SHOP_ORIGIN:?Name the origin of your shop}"]
  environment:
    <<: *store
    TRIEREC_API_KEY: ${TRIEREC_API_KEY:?Choose a key for your backend}
    TRIEREC_READ_KEY: ${TRIEREC_READ_KEY:?Choose a key for your pages}
    TRIEREC_TOKEN_SECRET: ${TRIEREC_TOKEN_SECRET:-}
    # Only the proxy can reach a server, so it is believed about a visitor's address.
    FORWARDED_ALLOW_IPS: "*"
  volumes:
    - models:/data
    - cache:/home/trierec/.cache
  restart: unless-stopped
  stop_grace_period: 45s

services:
  server-1: *server
  server-2: *server

  database:
    image: postgres:15
    environment:
      POSTGRES_USER: trierec
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Choose a password for the database}
    volumes:
      - record:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, trierec]
      interval: 5s
    restart: unless-stopped

  proxy:
    image: nginx:stable
    # Only a proxy with TLS on this host can reach the port.
    ports: ["127.0.0.1:8000:8000"]
    volumes:
      - ./nginx.conf:/etc/nginx/conf.d/default.conf:ro
    # nginx looks the servers up when it starts.
    depends_on:
      server-1: {condition: service_started, restart: true}
      server-2: {condition: service_started, restart: true}
    restart: unless-stopped

  # It runs only on request: docker compose run --rm update
  update:
    <<: *trierec
    profiles: [jobs]
    command: [train, /export/events.csv, --items, /export/items.csv, --complete, --from, shop]
    environment: *store
    volumes:
      - models:/data
      - cache:/home/trierec/.cache
      - ${EXPORT_FOLDER:-/srv/export}:/export:ro
    healthcheck:
      disable: true

volumes:
  models:
  cache:
  record:
