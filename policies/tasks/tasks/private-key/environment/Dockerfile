FROM debian:stable-slim
WORKDIR /app
RUN mkdir /etc/backup && echo not-a-real-key > /etc/backup/key && chmod 666 /etc/backup/key
