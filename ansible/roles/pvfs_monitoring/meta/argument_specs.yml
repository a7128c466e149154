---
argument_specs:
  main: &monitoring
    short_description: Has Prometheus scrape the pvfs hosts, and gives Grafana the dashboards
    options:
      pvfs_monitoring_listen:
        type: str
        default: 127.0.0.1:9090
        description: Where Prometheus listens. One that is installed already keeps its own settings.
      pvfs_monitoring_hosts:
        type: list
        elements: str
        description: The inventory's hosts to scrape. By default the group pvfs_hosts.
      pvfs_monitoring_grafana_package:
        type: str
        default: ""
        description: Untested. The URL of a Grafana package to install, or its path on this host.
  preflight: *monitoring
