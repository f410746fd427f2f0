# See docs/containers.md. The key travels in plain HTTP, so ports are published on loopback only.

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-server: &server
  <<: *confined
  build: .
  # As process 1, the server would ignore a SIGTERM that came while it was starting.
  init: true
  # A stop waits up to 25 s for requests, and as long again for jobs.
  stop_grace_period: 60s

# The cluster's containers share a volume, which workers only read, so each has caches of its own.
x-own-caches: &own-caches
  NUMBA_CACHE_DIR: /tmp/numba
  MPLCONFIGDIR: /tmp/matplotlib

x-replica: &replica
  <<: *server
  profiles: [cluster]
  tmpfs: ["/tmp:mode=1777"]
  volumes:
    - cluster-data:/data
    - postgres-socket:/run/postgresql:ro
  networks: [default, dask]
  depends_on:
    postgres: {condition: service_healthy}
    scheduler: {condition: service_healthy}

x-replica-environment: &replica-environment
  <<: *own-caches
  GLMSERVE_STORE: postgresql://glmserve@/glmserve?host=/run/postgresql
  GLMSERVE_DASK: tcp://scheduler:8786

x-dask: &dask
  <<: *confined
  build: .
  profiles: [cluster]
  init: true
  tmpfs: ["/tmp:mode=1777"]
  environment:
    <<: *own-caches
    TMPDIR: /tmp
  networks: [dask]

services:
  glmserve:
    <<: *server
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["data:/data"]

  replica-1:
    <<: *replica
    environment:
      <<: *replica-environment
      GLMSERVE_PORT: "8001"
    ports: ["127.0.0.1:8001:8001"]

  replica-2:
    <<: *replica
    environment:
      <<: *replica-environment
      GLMSERVE_PORT: "8002"
    ports: ["127.0.0.1:8002:8002"]

  # It has no password and no network: only containers that mount its socket can reach it.
  postgres:
    <<: *confined
    image: postgres:17
    profiles: [cluster]
    user: postgres
    network_mode: none
    environment:
      POSTGRES_USER: glmserve
      POSTGRES_HOST_AUTH_METHOD: trust
    tmpfs: ["/tmp:mode=1777"]
    volumes:
      - postgres-data:/var/lib/postgresql/data
      - postgres-socket:/var/run/postgresql
    healthcheck:
      # Over TCP, since the socket also answers while the database is first being set up.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, glmserve]
      interval: 5s
      start_period: 60s

  scheduler:
    <<: *dask
    command: [dask, scheduler, --port, "8786", --no-dashboard, --dashboard-address, "127.0.0.1:8787"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.build_opener(u.ProxyHandler({})).open('http://127.0.0.1:8787/health')"]
      interval: 5s
      start_period: 60s

  worker:
    <<: *dask
    command: [dask, worker, "tcp://scheduler:8786", --nworkers, "1", --nthreads, "1", --no-dashboard]
    deploy: {replicas: 2}
    volumes: ["cluster-data:/data:ro"]
    healthcheck: {disable: true}
    depends_on:
      scheduler: {condition: service_healthy}

networks:
  # Dask runs whatever it is sent.
  dask: {internal: true}

volumes:
  data:
  cluster-data:
  postgres-data:
  postgres-socket:
