FROM debian:stable-slim
WORKDIR /app
COPY sales.csv .
