---
pvfs_monitoring_files: "{{ role_path }}/../../../grafana"
pvfs_monitoring_includes:
  rule_files: [/etc/prometheus/pvfs/rules.yml]
  scrape_config_files: [/etc/prometheus/pvfs/scrape.yml]
