---
- name: Check that Prometheus can reach each host's metrics
  ansible.builtin.assert:
    that: address | lower not in ['off', 'false'] and (item == inventory_hostname or address is not match('127\\.|\\[::1\\]'))
    fail_msg: >-
      Prometheus on {{ inventory_hostname }} cannot scrape {{ item }} at '{{ address }}':
      set its pvfs_host_metrics to an address that it can reach.
    quiet: true
  vars:
    address: "{{ hostvars[item].pvfs_host_metrics | default('127.0.0.1:9440') | string }}"
  loop: "{{ pvfs_monitoring_hosts }}"
