---
# `make dashboards` copies them here from grafana/, which is outside the collection.
pvfs_monitoring_files: "{{ role_path }}/files"
pvfs_monitoring_includes:
  rule_files: [/etc/prometheus/pvfs/rules.yml]
  scrape_config_files: [/etc/prometheus/pvfs/scrape.yml]
