---
pvfs_monitoring_listen: 127.0.0.1:9090
pvfs_monitoring_hosts: "{{ groups['pvfs_hosts'] | default([]) }}"
pvfs_monitoring_grafana_package: ""
