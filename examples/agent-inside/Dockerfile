# BASE is the name that `runner image build` prints.
ARG BASE
FROM ${BASE}
COPY requirements.txt /tmp/
RUN pip install --no-cache-dir -r /tmp/requirements.txt
