# shardkeeper coordinator --notifications configs/notifications.yaml --owner-key team
#
# See docs/notifications.md. The file is read at start-up. The files that it names are read for each request.

# The cluster's name in each notification, and the address of the web page, for links. Both may be left out.
cluster: prod
pageURL: https://audit.example.com/
# How long changes are collected before they are sent.
groupWait: 10s
# How long the audit may be incomplete before that is notified.
gapAfter: 5m

# Each target gets every finding that matches all of its match. A finding may go to several.
targets:
  - name: payments
    match: {owners: [payments]}
    slack: {urlFile: /etc/shardkeeper/notifications/payments-url}
  - name: on-call
    match: {severities: [critical], namespaces: [prod-*]}
    # Without this, a target that matches owners or namespaces is not told of gaps.
    gaps: true
    alertmanager: {url: "http://alertmanager.monitoring.svc:9093"}
  - name: tickets
    webhook:
      url: https://tickets.example.com/hooks/shardkeeper
      secretFile: /etc/shardkeeper/notifications/tickets-secret
