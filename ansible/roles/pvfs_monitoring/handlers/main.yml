---
- name: Reload Prometheus
  ansible.builtin.systemd_service:
    name: prometheus
    state: reloaded
  when: not ansible_check_mode

- name: Restart Grafana # noqa: command-instead-of-module (which has no try-restart)
  ansible.builtin.command:
    cmd: systemctl {{ 'restart' if pvfs_monitoring_grafana_package else 'try-restart' }} grafana-server
    removes: /usr/sbin/grafana-server

- name: Start Grafana at boot
  ansible.builtin.systemd_service:
    name: grafana-server
    enabled: true
  listen: Restart Grafana
  when: pvfs_monitoring_grafana_package != '' and not ansible_check_mode
