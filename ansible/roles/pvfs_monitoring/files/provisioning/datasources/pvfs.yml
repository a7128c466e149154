apiVersion: 1
datasources:
  - name: pvfs Prometheus
    uid: pvfs-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
