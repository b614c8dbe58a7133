# One image for the daemon and for workers. See docs/containers.md.
# BASE is any Debian or Ubuntu image whose python3 is 3.11 or newer.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS system
USER root
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        bubblewrap ca-certificates curl git git-lfs openssh-client python3 python3-venv tini \
    && rm -rf /var/lib/apt/lists/*

FROM system AS build
COPY . /source
RUN /usr/bin/python3 -m venv /opt/worktrain \
    && /opt/worktrain/bin/pip install --no-cache-dir \
        --constraint /source/conf/constraints.txt '/source[cluster]'

FROM system
COPY --from=build /opt/worktrain /opt/worktrain
# The environment stays off the PATH, so that a run's `python3` is not WorkTrain's own.
RUN ln -s /opt/worktrain/bin/worktrain /opt/worktrain/bin/workrail /usr/local/bin/ \
    && groupadd --gid 10001 worktrain \
    && useradd --uid 10001 --gid 10001 --no-log-init --create-home worktrain \
    && install -d -o worktrain -g worktrain -m 700 /home/worktrain/.workrail
# A number, as Kubernetes cannot tell whether a name is root.
USER 10001:10001
WORKDIR /home/worktrain
HEALTHCHECK --interval=30s --timeout=20s --start-period=60s CMD ["worktrain", "health"]
# SYS_PTRACE is added only to open a seccomp rule, but podman also grants it: setpriv gives it up.
# tini passes signals on, and reaps orphans.
ENTRYPOINT ["setpriv", "--inh-caps=-all", "--ambient-caps=-all", "tini", "--", "worktrain"]
CMD ["daemon"]
