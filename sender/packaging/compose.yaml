# Postgres with the plain SQL form, and the sender beside it. In this directory:
#
#   mkdir config
#   printf 'POSTGRES_PASSWORD=%s\nOWNER=%s\n' "$(openssl rand -hex 16)" "$(id -u):$(id -g)" > .env
#   docker compose run --rm --no-deps sender init
#   docker compose up

name: bellpush

x-bellpush: &bellpush
  build:
    context: ../..
    dockerfile: sender/packaging/Dockerfile
  # The config holds a private key, so only its owner can read it.
  user: ${OWNER:?set OWNER in .env}
  volumes:
    - ./config:/etc/bellpush
  environment:
    PGHOST: postgres
    PGUSER: postgres
    PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}

services:
  postgres:
    image: postgres:18
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    ports:
      - 127.0.0.1:5432:5432
    volumes:
      - data:/var/lib/postgresql
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      retries: 30

  install:
    <<: *bellpush
    command: [install]
    depends_on:
      postgres:
        condition: service_healthy

  sender:
    <<: *bellpush
    restart: unless-stopped
    depends_on:
      install:
        condition: service_completed_successfully

volumes:
  data:
