---
- name: Install Grafana, which is untested
  ansible.builtin.apt:
    deb: "{{ pvfs_monitoring_grafana_package }}"
  when: pvfs_monitoring_grafana_package != ''
  notify: Restart Grafana

- name: Copy the dashboards, and have Grafana load them
  ansible.builtin.copy:
    src: "{{ pvfs_monitoring_files }}/{{ item.from }}/"
    dest: "{{ item.to }}/"
    mode: "0644"
    directory_mode: "0755"
  loop:
    - {from: dashboards, to: /var/lib/grafana/dashboards/pvfs}
    - {from: provisioning/dashboards, to: /etc/grafana/provisioning/dashboards}
  notify: Restart Grafana

- name: Make the data sources' folder
  ansible.builtin.file:
    path: /etc/grafana/provisioning/datasources
    state: directory
    mode: "0755"

- name: Give Grafana the data source
  ansible.builtin.copy:
    content: >-
      {{ lookup('ansible.builtin.file', pvfs_monitoring_files ~ '/provisioning/datasources/pvfs.yml', rstrip=false)
         | replace('127.0.0.1:9090', pvfs_monitoring_listen | regex_replace('^(0\\.0\\.0\\.0)?:', '127.0.0.1:')) }}
    dest: /etc/grafana/provisioning/datasources/pvfs.yml
    mode: "0644"
  notify: Restart Grafana
