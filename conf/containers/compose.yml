# Temporal, the daemon and two workers, on one machine. See docs/containers.md.
name: worktrain

x-cluster: &cluster
  TEMPORAL_ADDRESS: temporal:7233
  WORKRAIL_CLUSTER_KEY: ${WORKRAIL_CLUSTER_KEY:?make one with openssl rand -hex 32}

x-worktrain: &worktrain
  image: ${WORKTRAIN_IMAGE:-worktrain}
  restart: unless-stopped
  depends_on: [temporal]
  read_only: true
  tmpfs: ["/tmp:exec"]
  security_opt: ["no-new-privileges:true"]
  cap_drop: [ALL]
  # No process gets it. It makes Docker's seccomp profile allow pidfd_getfd, which sandlock needs.
  cap_add: [SYS_PTRACE]

x-worker: &worker
  <<: *worktrain
  command: [worker, --slots, "2"]
  environment: *cluster
  # A worker that drains needs the daemon, so it is stopped first.
  depends_on: [temporal, daemon]
  # After this long it is killed, and its runs go on elsewhere from their last checkpoints.
  stop_grace_period: 30m

services:
  # The development server has no authentication, so its port is not published.
  temporal:
    image: temporalio/temporal:1.7.0
    command: [server, start-dev, --headless, --ip, 0.0.0.0, --db-filename, /home/temporal/temporal.db]
    restart: unless-stopped
    security_opt: ["no-new-privileges:true"]
    cap_drop: [ALL]
    volumes: ["temporal:/home/temporal"]

  daemon:
    <<: *worktrain
    environment:
      <<: *cluster
      WORKRAIL_CLUSTER_URL: https://daemon:3300
      WORKRAIL_CONSOLE_HOST: 0.0.0.0
      WORKRAIL_CONSOLE_PORT: "3456"
      # These are passed on if they are set.
      ANTHROPIC_API_KEY:
      GITHUB_TOKEN:
      GITLAB_TOKEN:
      GITEA_TOKEN:
    ports: ["127.0.0.1:3456:3456"]
    volumes: ["daemon:/home/worktrain"]
    stop_grace_period: 30s

  # Two services and not two replicas, as each worker needs a folder of its own.
  worker-1:
    <<: *worker
    volumes: ["worker-1:/home/worktrain"]

  worker-2:
    <<: *worker
    volumes: ["worker-2:/home/worktrain"]

volumes:
  temporal:
  daemon:
  worker-1:
  worker-2:
