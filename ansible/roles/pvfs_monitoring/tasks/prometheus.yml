---
# Debian's default is every interface.
- name: Say where a new Prometheus listens
  ansible.builtin.copy:
    content: |
      ARGS="--web.listen-address={{ pvfs_monitoring_listen }}"
    dest: /etc/default/prometheus
    force: false
    mode: "0644"
  register: pvfs_monitoring_new

- name: Install Prometheus
  ansible.builtin.apt:
    name: [prometheus, promtool]
    install_recommends: false
    update_cache: "{{ pvfs_monitoring_new is changed }}"
  when: not (ansible_check_mode and pvfs_monitoring_new is changed)

- name: Copy the alerts
  ansible.builtin.copy:
    src: "{{ pvfs_monitoring_files }}/rules.yml"
    dest: /etc/prometheus/pvfs/
    mode: "0644"
    directory_mode: "0755"
  notify: Reload Prometheus

- name: Write the scrape job
  ansible.builtin.template:
    src: scrape.yml.j2
    dest: /etc/prometheus/pvfs/scrape.yml
    mode: "0644"
  notify: Reload Prometheus

- name: Include both in Prometheus's configuration
  when: not (ansible_check_mode and pvfs_monitoring_new is changed)
  block:
    - name: Read the configuration
      ansible.builtin.slurp:
        src: /etc/prometheus/prometheus.yml
      register: pvfs_monitoring_found

    - name: Add what it lacks, and keep the old file
      ansible.builtin.copy:
        content: "{{ merged | to_nice_yaml(indent=2, sort_keys=false) }}"
        dest: /etc/prometheus/prometheus.yml
        backup: true
        owner: root
        group: prometheus
        mode: "0640"
        validate: promtool check config --syntax-only %s
      vars:
        found: "{{ pvfs_monitoring_found.content | b64decode | from_yaml or {} }}"
        merged: "{{ found | combine(pvfs_monitoring_includes, list_merge='append_rp') }}"
      when: >-
        pvfs_monitoring_includes.rule_files is not subset(found.rule_files | default([], true))
        or pvfs_monitoring_includes.scrape_config_files is not subset(found.scrape_config_files | default([], true))
      notify: Reload Prometheus
