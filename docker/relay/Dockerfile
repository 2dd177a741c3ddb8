# docker build -t gpu-runner-relay docker/relay
FROM debian:12-slim

RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends openssh-server \
 && rm -rf /var/lib/apt/lists/* /etc/ssh/ssh_host_* \
 && useradd --system --shell /bin/false --password '*' node \
 && useradd --system --shell /bin/false jump \
 && passwd --delete jump
COPY sshd_config start.sh /etc/relay/

VOLUME /var/lib/relay
EXPOSE 2222
ENTRYPOINT ["sh", "/etc/relay/start.sh"]
