---
# Before the package, which starts the service.
- name: Write the service's settings
  ansible.builtin.template:
    src: default.j2
    dest: /etc/default/pvfs
    mode: "0644"

- name: Install libvirt
  ansible.builtin.apt:
    name: [apparmor, dnsmasq-base, libvirt-clients, libvirt-daemon-system, qemu-system-x86]
    install_recommends: false
    update_cache: "{{ pvfs_host_layout.is_bare }}"
  # A bare host's lists of packages may be empty, and a check cannot fetch them.
  when: pvfs_host_install_libvirt | bool and not (ansible_check_mode and pvfs_host_layout.is_bare)

- name: Make a folder for the package
  ansible.builtin.file:
    path: /var/cache/pvfs
    state: directory
    mode: "0755"

- name: Copy the package
  ansible.builtin.copy:
    src: "{{ pvfs_host_package }}"
    dest: /var/cache/pvfs/pvfs.deb
    mode: "0644"
  register: pvfs_host_copy

- name: Install the package, which waits for migrations and restarts pvfsd under running guests
  ansible.builtin.apt:
    deb: /var/cache/pvfs/pvfs.deb
    install_recommends: false
    update_cache: "{{ not ansible_check_mode and (pvfs_host_layout.is_bare or pvfs_host_copy is changed) }}"
  when: not (ansible_check_mode and pvfs_host_copy is changed)

# After the package has made its user: udev looks that up only when the file has changed.
- name: Write the rules for the pools' block devices
  ansible.builtin.template:
    src: udev.rules.j2
    dest: /etc/udev/rules.d/99-pvfs.rules
    mode: "0644"

# These two go by what the host has, not by handlers, which a failed run would lose.
- name: Give pvfsd the pools' block devices
  ansible.builtin.shell: udevadm control --reload && udevadm trigger --subsystem-match=block --settle
  changed_when: true
  when: pvfs_host_layout.lacks_block_devices

- name: Compare the settings with those that pvfsd was started with
  ansible.builtin.command: cmp --silent /etc/default/pvfs /run/pvfs-settings
  register: pvfs_host_settings
  check_mode: false
  changed_when: false
  failed_when: false

- name: Let migrations end before a restart
  ansible.builtin.command: pvfsctl vm wait-for-migrations
  changed_when: false
  when: pvfs_host_settings.rc != 0

- name: Start the service, or restart it for new settings
  ansible.builtin.systemd_service:
    name: pvfsd
    enabled: true
    state: "{{ 'started' if pvfs_host_settings.rc == 0 else 'restarted' }}"
  when: not (ansible_check_mode and pvfs_host_layout.is_bare)
