# The service's image. `make service-image` supplies the context and the base.
# Slow layers come first, so that a change to the source repeats only the last steps.
ARG BASE=debian:trixie-slim

FROM ${BASE} AS system
RUN export DEBIAN_FRONTEND=noninteractive \
 && apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates python3 python3-venv tini \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb \
 && echo runner:x:10001:10001::/var/lib/runner:/usr/sbin/nologin >> /etc/passwd \
 && echo runner:x:10001: >> /etc/group \
 && install -d -o runner -g runner -m 700 /var/lib/runner

# Only this stage sees the host's CA bundle and package index, and only /opt/venv leaves it.
FROM system AS packages
COPY host /host
COPY requirements.txt constraints.txt /
# Playwright is here for its version number. Its driver runs only in sandboxes.
RUN python3 -m venv /opt/venv \
 && PIP_CONFIG_FILE=/host/pip.conf /opt/venv/bin/pip install --no-cache-dir -r /requirements.txt -c /constraints.txt \
 && rm -r /opt/venv/lib/python3*/site-packages/playwright/driver

FROM system
COPY --from=packages /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:/usr/local/bin:/usr/bin:/bin LANG=C.UTF-8 RUNNER_HOME=/var/lib/runner/state
WORKDIR /var/lib/runner
EXPOSE 8420
# tini reaps the workers of a fork server that has died.
ENTRYPOINT ["tini", "--", "runner"]
CMD ["serve", "--listen", "0.0.0.0:8420"]
COPY wheel /wheel
RUN /opt/venv/bin/pip install --no-cache-dir --no-index --no-deps /wheel/*.whl && rm -r /wheel
USER 10001:10001
