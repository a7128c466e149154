apiVersion: 1
providers:
  - name: pvfs
    folder: pvfs
    type: file
    options:
      path: /var/lib/grafana/dashboards/pvfs
