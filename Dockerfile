# The whole tool in one Linux container, for macOS and Windows. docs/backends.md says how to run it.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS system
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates python3 \
 && rm -rf /var/lib/apt/lists/*

FROM system AS build
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev python3-venv
COPY . /source
RUN python3 -m venv /opt/sandbox && /opt/sandbox/bin/pip install --no-cache-dir /source

FROM system
COPY --from=build /opt/sandbox /opt/sandbox
# Any uid can use /state, so that `--user` can match the owner of the mounted project.
RUN ln -s /opt/sandbox/bin/sandbox /usr/local/bin/sandbox && mkdir -m 1777 /state /project
ENV HOME=/state LANG=C.UTF-8
USER 1000:1000
WORKDIR /project
ENTRYPOINT ["sandbox"]
