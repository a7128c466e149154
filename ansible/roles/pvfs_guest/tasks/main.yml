---
- name: Wait for a guest that has just been started
  ansible.builtin.wait_for_connection:
    timeout: 600

- name: Read the kernel's version
  ansible.builtin.command: uname --kernel-release
  register: pvfs_guest_kernel
  changed_when: false
  check_mode: false

- name: Check the kernel and the package
  ansible.builtin.assert:
    that:
      - pvfs_guest_kernel.stdout is match('6\\.12\\..*(?<!-rt)-amd64$')
      - pvfs_guest_package is file
    fail_msg: >-
      {{ 'The driver needs Debian 13\'s Linux 6.12 for amd64, not ' ~ pvfs_guest_kernel.stdout
         if pvfs_guest_package is file else 'There is no package. Run `make deb`, or set pvfs_guest_package.' }}
    quiet: true

# Before the package, which puts it in the initramfs.
- name: Write the driver's mode
  ansible.builtin.copy:
    content: |
      # Written by pvfs's playbook.
      options pvfs strict={{ pvfs_guest_strict | bool | int }}
    dest: /etc/modprobe.d/pvfs-mode.conf
    mode: "0644"
  notify: Change the mode

- name: Make a folder for the package
  ansible.builtin.file:
    path: /var/cache/pvfs
    state: directory
    mode: "0755"

- name: Copy the package
  ansible.builtin.copy:
    src: "{{ pvfs_guest_package }}"
    dest: /var/cache/pvfs/pvfs-guest-dkms.deb
    mode: "0644"
  register: pvfs_guest_copy

- name: Install the headers of this kernel, and of those that follow it
  ansible.builtin.apt:
    name:
      - linux-headers-{{ pvfs_guest_kernel.stdout }}
      - linux-headers-{{ 'cloud-' if '-cloud-' in pvfs_guest_kernel.stdout else '' }}amd64
    install_recommends: false
    update_cache: "{{ pvfs_guest_copy is changed }}"
  when: not (ansible_check_mode and pvfs_guest_copy is changed)

- name: Install the package, which builds the driver
  ansible.builtin.apt:
    deb: /var/cache/pvfs/pvfs-guest-dkms.deb
    install_recommends: false
  register: pvfs_guest_install
  when: not (ansible_check_mode and pvfs_guest_copy is changed)

- name: Apply the mode
  ansible.builtin.meta: flush_handlers

- name: Look for volumes that virtio_blk has
  ansible.builtin.shell: grep -ls '^pvfs-' /sys/bus/virtio/drivers/virtio_blk/*/block/*/serial || true
  register: pvfs_guest_stock
  changed_when: false
  check_mode: false

- name: Bring the driver into use
  when: pvfs_guest_stock.stdout != '' or pvfs_guest_install is changed
  block:
    - name: Reboot
      ansible.builtin.reboot:
      when: pvfs_guest_allow_reboot | bool

    - name: Say that a reboot is due
      ansible.builtin.debug:
        msg: Until {{ inventory_hostname }} is rebooted, its volumes stay with the driver that has them.
      when: not pvfs_guest_allow_reboot | bool
