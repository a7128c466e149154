---
- name: Check that no VM runs with a volume or a share, and turn off the autostart of those that would
  pvfs_leave:

- name: Remove the timers of all schedules
  pvfs_schedules:

- name: Remove the package, which gives the drives and the hugepages back
  ansible.builtin.apt:
    name: pvfs
    state: absent
    purge: true

- name: Remove the settings
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: [/etc/default/pvfs, /etc/udev/rules.d/99-pvfs.rules, /var/cache/pvfs]

- name: Free the reserved cores from the next boot
  ansible.builtin.file:
    path: /etc/default/grub.d/pvfs.cfg
    state: absent
  notify: Update the boot loader
