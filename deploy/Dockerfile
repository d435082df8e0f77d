# From the repository's root: docker build -f deploy/Dockerfile -t streamcp:1.1.0 .
FROM python:3.11.13-slim-bookworm AS build
WORKDIR /src
COPY LICENSE README.md constraints.txt pyproject.toml ./
COPY streamcp streamcp
RUN python -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir -c constraints.txt ".[confluent,avro]"

FROM python:3.11.13-slim-bookworm
# numba's cache is keyed by CPU. Code for a generic one is found again on any machine of this architecture.
ENV PATH=/opt/venv/bin:$PATH NUMBA_CPU_NAME=generic NUMBA_CACHE_DIR=/var/cache/numba PYTHONUNBUFFERED=1
RUN useradd --uid 10001 --create-home streamcp && install -d -o streamcp /var/cache/numba
COPY --from=build /opt/venv /opt/venv
WORKDIR /app
COPY deploy/feed.sh deploy/warm.py deploy/
USER 10001
RUN python deploy/warm.py
COPY consumers consumers
EXPOSE 9464
ENTRYPOINT ["streamcp"]
CMD ["--help"]
