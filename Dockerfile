FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY service service
RUN python -m venv /opt/glmserve && /opt/glmserve/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.12-slim
COPY --from=build /opt/glmserve /opt/glmserve
RUN useradd --uid 10001 glmserve && install -d -o glmserve /data
USER 10001
ENV PATH=/opt/glmserve/bin:$PATH GLMSERVE_HOST=0.0.0.0 GLMSERVE_DATA_DIR=/data NUMBA_CACHE_DIR=/data/kernels
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=120s CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/health')"]
CMD ["glmserve", "serve"]
