FROM python:3.11-slim-bookworm

# PyPI's PyTorch for Linux brings several gigabytes of CUDA libraries, so the CPU build is installed first.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PATH=/opt/trierec/bin:$PATH

WORKDIR /usr/src/trierec
COPY constraints.txt ./
RUN python -m venv --upgrade-deps /opt/trierec \
    && pip install --no-cache-dir --index-url "$TORCH_INDEX" --constraint constraints.txt torch==2.13.0
COPY pyproject.toml README.md LICENSE ./
COPY src ./src
RUN pip install --no-cache-dir --constraint constraints.txt '.[all]'

# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --user-group --create-home trierec \
    && install --directory --owner trierec --group trierec /data /home/trierec/.cache
USER 10001:10001
WORKDIR /data

EXPOSE 8000
HEALTHCHECK --interval=30s --timeout=10s --start-period=5m \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["trierec"]
# It refuses to start without a key, such as `docker run --env TRIEREC_API_KEY`.
CMD ["serve", "shop", "--host", "0.0.0.0", "--port", "8000"]
