---
- name: Check the settings
  ansible.builtin.assert:
    that: item.holds
    fail_msg: "{{ item.otherwise }}"
    quiet: true
  loop_control:
    label: "{{ item.otherwise }}"
  vars:
    pvfs_domain_ipv4: '((25[0-5]|2[0-4]\d|1?\d?\d)\.){3}(25[0-5]|2[0-4]\d|1?\d?\d)'
    pvfs_domain_pci: '(?i)[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]\Z'
  loop:
    - holds: '{{ pvfs_domain_name is match("[A-Za-z0-9][A-Za-z0-9_.-]{0,39}\Z") }}'
      otherwise: pvfs_domain_name must have 1 to 40 letters, digits, dots, dashes or underscores.
    - holds: '{{ pvfs_domain_address is match(pvfs_domain_ipv4 ~ "/([1-9]|[12]\d|3[0-2])\Z") }}'
      otherwise: pvfs_domain_address must be like 192.168.213.2/24.
    - holds: '{{ pvfs_domain_gateway is match("(" ~ pvfs_domain_ipv4 ~ ")?\Z") }}'
      otherwise: pvfs_domain_gateway must be an IPv4 address.
    - holds: >-
        {{ 1 <= pvfs_domain_drives | length <= 10
           and pvfs_domain_drives | map('string') | select('match', pvfs_domain_pci) | unique | length
               == pvfs_domain_drives | length }}
      otherwise: pvfs_domain_drives must have 1 to 10 different PCI addresses like "0000:5e:00.0", in quotes.
    - holds: "{{ pvfs_domain_memory_mib | int >= 1024 }}"
      otherwise: pvfs_domain_memory_mib must be at least 1024.
    - holds: "{{ pvfs_domain_cores | int >= 1 and pvfs_domain_cpus | length in (0, pvfs_domain_cores | int) }}"
      otherwise: pvfs_domain_cores must be at least 1, and pvfs_domain_cpus have as many CPUs, or none.
    - holds: '{{ pvfs_domain_idle_sleep | string is match("(off|[1-9]\d{0,5}ms|[1-9]\d{0,2}s)\Z") }}'
      otherwise: pvfs_domain_idle_sleep must be "off", in quotes, or a time like 100ms.
    - holds: "{{ (pvfs_domain_image ~ '/initramfs') is file }}"
      otherwise: The image must exist. Run `make domain-image`, or set pvfs_domain_image.
