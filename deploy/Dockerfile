# From the repository's root: docker build --file deploy/Dockerfile --tag stlwatch:local .
FROM python:3.12-slim AS build
COPY . /source
RUN python -m venv /opt/stlwatch \
    && /opt/stlwatch/bin/pip install --no-cache-dir --constraint /source/requirements.lock /source

FROM python:3.12-slim
COPY --from=build /opt/stlwatch /opt/stlwatch
RUN useradd --uid 10001 --user-group --home-dir /data stlwatch && install -d -o stlwatch -g stlwatch /data
USER 10001:10001
WORKDIR /data
# Off loopback, it serves only its probes and metrics until it is given STLWATCH_READ_TOKEN.
# All that it writes is under /data, so the root file system can be read-only.
ENV PATH=/opt/stlwatch/bin:$PATH \
    HOME=/data \
    NUMBA_CACHE_DIR=/data/cache/numba \
    STLWATCH_CACHE=/data/cache \
    STLWATCH_STATE=/data/state \
    STLWATCH_HOST=0.0.0.0
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=180s CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
ENTRYPOINT ["stlwatch"]
CMD ["--help"]
