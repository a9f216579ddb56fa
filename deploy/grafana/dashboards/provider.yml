apiVersion: 1

providers:
  - name: stlwatch
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards
