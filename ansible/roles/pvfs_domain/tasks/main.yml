---
- name: Check the settings
  ansible.builtin.import_tasks: settings.yml

# libvirt would take any device from the host, also the one that the host runs from.
- name: Check that each drive is an NVMe controller behind an IOMMU, and not in use
  ansible.builtin.shell: |
    set -o pipefail
    cd /sys/bus/pci/devices/{{ pvfs_domain_drive }} || exit
    grep -qx 0x010802 class || { echo 'it is no NVMe controller' >&2; exit 1; }
    [ -e iommu_group ] || { echo 'the IOMMU is off' >&2; exit 1; }
    [ ! -e /etc/pvfs/drives/{{ pvfs_domain_drive }} ] || { echo 'run pvfsctl drive release' >&2; exit 1; }
    for disk in nvme/nvme*/nvme*n*; do
      [ -e "$disk" ] || continue
      device=/dev/$(expr "$disk" : '.*/\(nvme[0-9]*\)')n${disk##*n}
      python3 -c 'import os, sys; os.open(sys.argv[1], os.O_RDONLY | os.O_EXCL)' "$device" 2>/dev/null ||
        { echo "the host is using $device" >&2; exit 1; }
    done
  args:
    executable: /bin/bash
  vars:
    pvfs_domain_drive: "{{ item | lower | quote }}"
  loop: "{{ pvfs_domain_drives }}"
  changed_when: false
  check_mode: false

- name: Bring up the domain's network
  pvfs_network:
    name: "{{ pvfs_domain_network or pvfs_domain_name }}"
    isolated_for: "{{ omit if pvfs_domain_network else pvfs_domain_address }}"
  when: not pvfs_domain_bridge

# libvirt makes it only for a network with DHCP or DNS, and starts no domain on any network without it.
- name: Make the folder in which libvirt notes a network's MAC addresses
  ansible.builtin.file:
    path: /var/lib/libvirt/dnsmasq
    state: directory
    mode: "0755"
  when: not pvfs_domain_bridge

- name: List the running domains
  ansible.builtin.command:
    argv: "{{ pvfs_domain_virsh + ['list', '--name'] }}"
  register: pvfs_domain_running
  changed_when: false
  check_mode: false

- name: Make the domain's folder
  ansible.builtin.file:
    path: "{{ pvfs_domain_home }}"
    state: directory
    mode: "0711"

# No owner is named: libvirt changes it while the domain runs.
- name: Copy the kernel and the initramfs
  ansible.builtin.copy:
    src: "{{ pvfs_domain_image }}/{{ item }}"
    dest: "{{ pvfs_domain_home }}/{{ item }}"
    mode: "0644"
  loop: [vmlinuz, initramfs]
  register: pvfs_domain_files

- name: Copy an empty state disk, unless there is one
  ansible.builtin.copy:
    src: "{{ pvfs_domain_image }}/state.img"
    dest: "{{ pvfs_domain_home }}/state.img"
    force: false
    mode: "0600"

- name: Write the definition
  ansible.builtin.template:
    src: domain.xml.j2
    dest: "{{ pvfs_domain_home }}/domain.xml"
    mode: "0644"
  register: pvfs_domain_definition

- name: Have a private folder made for the management socket, at each boot
  ansible.builtin.copy:
    content: |
      d /run/pvfs-domains 0711 root root
      d /run/pvfs-domains/{{ pvfs_domain_name }} 0700 root root
    dest: /etc/tmpfiles.d/pvfs-domain-{{ pvfs_domain_name }}.conf
    mode: "0644"

- name: Define and start the domain
  ansible.builtin.import_tasks: start.yml
  when: not ansible_check_mode
