---
# YAML reads a bare `off` as false.
pvfs_host_idle_sleep_flag: "{{ (pvfs_host_idle_sleep or 'off') | string | lower | replace(' ', '') }}"
pvfs_host_metrics_flag: "{{ (pvfs_host_metrics or 'off') | string | lower | trim }}"
