---
- name: Write the kernel's arguments
  ansible.builtin.template:
    src: grub.cfg.j2
    dest: /etc/default/grub.d/pvfs.cfg
    mode: "0644"
  register: pvfs_host_arguments

# Not a handler, which an interrupted run would lose.
- name: Update the boot loader
  ansible.builtin.command: update-grub
  changed_when: true
  when: pvfs_host_layout.boot_loader_is_stale or pvfs_host_arguments is changed

- name: Reboot
  ansible.builtin.reboot:
    reboot_timeout: 1800
  register: pvfs_host_reboot
  when: pvfs_host_layout.needs_reboot and pvfs_host_allow_reboot | bool

- name: Go on without a reboot
  when: pvfs_host_layout.needs_reboot and not pvfs_host_allow_reboot | bool
  block:
    - name: Stop, since NVMe drives need the IOMMU
      ansible.builtin.fail:
        msg: The IOMMU is off until a reboot. Reboot and run this again, or set pvfs_host_allow_reboot.
      when: pvfs_host_layout.lacks_iommu and not ansible_check_mode

    - name: Say that a reboot is due
      ansible.builtin.debug:
        msg: Until {{ inventory_hostname }} is rebooted, other tasks and interrupts share pvfsd's cores.
