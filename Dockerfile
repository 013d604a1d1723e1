FROM python:3.13-slim AS build
WORKDIR /src
COPY deploy/requirements.txt .
RUN python -m venv /opt/sors && /opt/sors/bin/pip install --no-cache-dir --no-deps -r requirements.txt
COPY pyproject.toml README.md ./
COPY sors_proxy sors_proxy
RUN /opt/sors/bin/pip install --no-cache-dir --no-deps . && /opt/sors/bin/pip check && /opt/sors/bin/pip uninstall -y pip

FROM python:3.13-slim
COPY --from=build /opt/sors /opt/sors
ENV PATH=/opt/sors/bin:$PATH PROXY_HOST=0.0.0.0
USER 10001:10001
WORKDIR /tmp
EXPOSE 9000
# The proxy alone: restarting it would not bring an engine back.
HEALTHCHECK --interval=15s --timeout=5s --start-period=5s \
  CMD ["python", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ.get('PROXY_PORT') or 9000)); c.request('GET', '/sors/live'); assert c.getresponse().status == 200"]
ENTRYPOINT ["sors"]
