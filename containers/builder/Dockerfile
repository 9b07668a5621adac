# ctk with Apptainer, to build SIFs under Docker on a machine that cannot run Apptainer itself.
# From the top of the repository: docker build --file containers/builder/Dockerfile --tag ctk-builder .
ARG BASE=debian:bookworm-slim
FROM ${BASE}

RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git python3-venv \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md /opt/ctk/source/
COPY recipes /opt/ctk/source/recipes
COPY src /opt/ctk/source/src
RUN python3 -m venv /opt/ctk/venv \
    && /opt/ctk/venv/bin/pip install --no-cache-dir /opt/ctk/source \
    && export CTK_HOME=/opt/ctk \
    && /opt/ctk/venv/bin/python -c 'from ctk.images import apptainer; apptainer.ensure()' \
    && rm -rf /opt/ctk/source /opt/ctk/cache/downloads

# Mount a volume on /store to keep images and downloads between builds.
ENV PATH=/opt/ctk/venv/bin:/opt/ctk/cache/tools/apptainer/bin:$PATH CTK_HOME=/store
WORKDIR /project
ENTRYPOINT ["ctk"]
