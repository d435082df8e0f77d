route:
  receiver: ticket
  group_by: [alertname, pipeline]
  group_wait: 10s
  group_interval: 1m
  repeat_interval: 24h
  routes:
    - matchers: ['severity="critical"']
      receiver: page
      repeat_interval: 4h

inhibit_rules:
  # Whoever is paged for a broken promise will find the drift behind it.
  - source_matchers: ['alertname="StreamcpUnderCoverage"']
    target_matchers: ['alertname="StreamcpDrift"']
    equal: [pipeline]
  # For what workers send themselves (alerts.alertmanager): a fleet's page stands in for its keys' alerts,
  # and a key's page for the warnings that the same change has set off.
  - source_matchers: ['scope="fleet"', 'severity="critical"']
    target_matchers: ['scope="key"', 'group=~".+"']
    equal: [pipeline]
  - source_matchers: ['group=~".+"', 'severity="critical"']
    target_matchers: ['group=~".+"', 'severity=~"warning|info"']
    equal: [pipeline, group]

# Put your own pager and ticket queue here. Until then, alerts show only on Alertmanager's page.
receivers:
  - name: page
    webhook_configs:
      - url: http://receiver:8080/page
        send_resolved: true
  - name: ticket
    webhook_configs:
      - url: http://receiver:8080/ticket
        send_resolved: true
