---
- name: Wait for a guest that has just been started
  ansible.builtin.wait_for_connection:
    timeout: 600

- name: Read the kernel's version and the package manager
  ansible.builtin.setup:
    gather_subset: ["!all", "!min", platform, pkg_mgr]

- name: Check the guest
  ansible.builtin.assert:
    that:
      - ansible_facts.architecture == 'x86_64'
      - ansible_facts.kernel.split('.')[:2] | join('.') is version('5.10', '>=')
      - ansible_facts.kernel is not search('[-.+]rt|realtime')
      - ansible_facts.pkg_mgr in ['apt', 'dnf', 'dnf5']
    fail_msg: >-
      The driver needs Linux 5.10 or later for x86-64, without PREEMPT_RT, and apt or dnf. This guest has
      {{ ansible_facts.kernel }} for {{ ansible_facts.architecture }}, and {{ ansible_facts.pkg_mgr }}.
    quiet: true

- name: Check the package
  ansible.builtin.assert:
    that: pvfs_guest_package is file
    fail_msg: There is no package. Run `make {{ pvfs_guest_format }}`, or set pvfs_guest_package.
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
    dest: "{{ pvfs_guest_copy_path }}"
    mode: "0644"
  register: pvfs_guest_copy

- name: Install it
  ansible.builtin.include_tasks: "{{ pvfs_guest_format }}.yml"
  when: not (ansible_check_mode and pvfs_guest_copy is changed)

- name: Apply the mode
  ansible.builtin.meta: flush_handlers

- name: Look for volumes that virtio_blk has
  ansible.builtin.shell: grep -ls '^pvfs-' /sys/bus/virtio/drivers/virtio_blk/*/block/*/serial || true
  register: pvfs_guest_stock
  changed_when: false
  check_mode: false

- name: Bring the driver into use
  when: pvfs_guest_stock.stdout != '' or pvfs_guest_is_new
  block:
    - name: Reboot
      ansible.builtin.reboot:
      when: pvfs_guest_allow_reboot | bool

    - name: Say that a reboot is due
      ansible.builtin.debug:
        msg: Until {{ inventory_hostname }} is rebooted, its volumes stay with the driver that has them.
      when: not pvfs_guest_allow_reboot | bool
