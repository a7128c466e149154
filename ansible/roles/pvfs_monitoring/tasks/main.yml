---
- name: Run the preflight
  ansible.builtin.import_tasks: preflight.yml

- name: Set up Prometheus
  ansible.builtin.import_tasks: prometheus.yml

- name: Set up Grafana
  ansible.builtin.import_tasks: grafana.yml
