# A Python Lambda function on fanlog. First, from the repository's root:
#
#   docker build -f examples/Dockerfile --build-arg BASE=python:3.13-slim-bookworm -t fanlog:python .
#
# Then build this in the folder that has your code, requirements.txt and fanlog.toml.
FROM fanlog:python
USER 0
WORKDIR /app
COPY requirements.txt .
# Lambda's runtime has boto3, so a function may import it without listing it.
RUN pip install --no-cache-dir --requirement requirements.txt awslambdaric==4.2.3 boto3
COPY . .
USER 10001:10001
ENV FANLOG_CONFIG=/app/fanlog.toml
