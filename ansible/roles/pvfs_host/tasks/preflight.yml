---
- name: Check that there is a package
  ansible.builtin.assert:
    that: pvfs_host_package is file
    fail_msg: There is no package. Run `make deb`, or set pvfs_host_package.
    quiet: true

- name: Check pvfsd's options
  ansible.builtin.assert:
    that: item.value is regex(item.pattern)
    fail_msg: "{{ item.name }}: '{{ item.value }}' is not off, or {{ item.meaning }}"
    quiet: true
  loop:
    - name: pvfs_host_idle_sleep
      value: "{{ pvfs_host_idle_sleep_flag }}"
      pattern: ^(off|auto|[1-9][0-9]{0,5}ms|([1-9][0-9]{0,2}|[12][0-9]{3}|3[0-5][0-9]{2}|3600)s)\Z
      meaning: a time like 100ms or 5s, up to 3600s, or auto
    - name: pvfs_host_metrics
      value: "{{ pvfs_host_metrics_flag }}"
      pattern: ^(off|([0-9.]{7,15}|\[[0-9a-f:]+\]):([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}))\Z
      meaning: an IP address and a port like 127.0.0.1:9440
  loop_control:
    label: "{{ item.name }}"

- name: Check the host, its drives and the declared storage
  pvfs_preflight:
    pools: "{{ pvfs_host_pools }}"
    volumes: "{{ pvfs_host_volumes }}"
    shares: "{{ pvfs_host_shares }}"
    vms: "{{ pvfs_host_vms }}"
    snapshots: "{{ pvfs_host_snapshot_schedules }}"
    backups: "{{ pvfs_host_backup_schedules }}"
    cores: "{{ pvfs_host_cores | string }}"
    hugepages: "{{ pvfs_host_hugepages }}"
    metrics: "{{ pvfs_host_metrics_flag }}"
  register: pvfs_host_layout
