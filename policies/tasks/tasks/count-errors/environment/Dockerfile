FROM debian:stable-slim
WORKDIR /app
COPY server.log .
