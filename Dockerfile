ARG BASE=python:3.11-slim

FROM ${BASE} AS build
ARG EXTRAS=dask,onnx,postgres
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY service service
RUN python3 -m venv /opt/glmserve \
    && /opt/glmserve/bin/pip install --no-cache-dir --constraint constraints.txt ".[${EXTRAS}]" \
    && /opt/glmserve/bin/pip uninstall --yes pip setuptools \
    && cd /opt/glmserve/lib/python3*/site-packages \
    && find matplotlib numba pyarrow scipy -type d -name tests -prune -exec rm -r {} + \
    && rm -rf pyarrow/include onnx/backend/test/data
# numba may date a kernel by its source's exact mtime, of which a layer keeps only whole seconds.
RUN cd /opt/glmserve/lib/python3*/site-packages \
    && find glmserve -name '*.py' -exec touch -d "@$(date +%s)" {} + \
    && /opt/glmserve/bin/python -m compileall -q -f "$PWD/glmserve"
RUN NUMBA_CACHE_DIR=/opt/glmserve/seed/numba MPLCONFIGDIR=/opt/glmserve/seed/matplotlib /opt/glmserve/bin/python -c \
        "import glmserve.api.warm_up, glmserve.core.arena, matplotlib.font_manager" \
    && date +%s%N > /opt/glmserve/seed/stamp \
    && chmod -R a+rX /opt/glmserve/seed
COPY container-entry.sh /opt/glmserve/bin/container-entry
RUN chmod 755 /opt/glmserve/bin/container-entry

FROM ${BASE}
RUN groupadd --gid 10001 glmserve \
    && useradd --uid 10001 --gid 10001 --no-log-init --home-dir /nonexistent --shell /usr/sbin/nologin glmserve \
    && install -d -o 10001 -g 10001 -m 700 /data
COPY --from=build /opt/glmserve /opt/glmserve
# All that is written goes to the volume, so the root can be read-only with no tmpfs.
ENV PATH=/opt/glmserve/bin:$PATH \
    GLMSERVE_HOST=0.0.0.0 \
    GLMSERVE_PORT=8000 \
    GLMSERVE_DATA_DIR=/data \
    NUMBA_CACHE_DIR=/data/cache/numba \
    MPLCONFIGDIR=/data/cache/matplotlib \
    TMPDIR=/data/tmp
USER 10001:10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s \
    CMD ["python", "-c", "import os, http.client as h; c = h.HTTPConnection('127.0.0.1', int(os.environ['GLMSERVE_PORT'])); c.request('GET', '/health'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["container-entry"]
CMD ["glmserve", "serve"]
