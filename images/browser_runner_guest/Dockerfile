# The sandbox image. `runner image build` supplies the context and the arguments.
# Slow layers come first, so that a change to the guest repeats only the last two steps.
ARG BASE=debian:trixie-slim

FROM ${BASE} AS system
RUN export DEBIAN_FRONTEND=noninteractive \
 && apt-get update \
 && apt-get install -y --no-install-recommends \
        ca-certificates chromium-headless-shell curl fontconfig libatomic1 libnss-myhostname python3 python3-venv \
        fonts-liberation fonts-noto-cjk fonts-noto-color-emoji fonts-noto-core \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb

# Only this stage sees the host's CA bundle and package index, and only /opt/venv leaves it.
FROM system AS packages
ARG PLAYWRIGHT
COPY host /host
RUN python3 -m venv /opt/venv \
 && PIP_CONFIG_FILE=/host/pip.conf /opt/venv/bin/pip install --no-cache-dir playwright==${PLAYWRIGHT}

FROM system AS runtime
# TypeScript, pdftotext, and the older names of time zones, such as US/Eastern, which many machines have.
RUN export DEBIAN_FRONTEND=noninteractive \
 && apt-get update \
 && apt-get install -y --no-install-recommends esbuild poppler-utils tzdata tzdata-legacy \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
COPY --from=packages /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin LANG=C.UTF-8 PLAYWRIGHT_BROWSERS_PATH=/opt/browsers
# A font cache is trusted only if it is dated like its folder, and image layers keep whole seconds.
RUN find /usr/share/fonts /usr/local/share/fonts -type d -exec touch -d @1700000000 {} + && fc-cache -f

FROM runtime
ARG PIPE_VERSION
LABEL browser-runner.pipe=${PIPE_VERSION}
COPY guest /opt/guest/browser_runner_guest
RUN echo /opt/guest > "$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/guest.pth" \
 && python -m browser_runner_guest.prepare \
 && rm -rf /tmp/* /root/.cache /root/.config /root/.pki
