---
- name: Make the management socket's folder
  ansible.builtin.command:
    argv: [systemd-tmpfiles, --create, "/etc/tmpfiles.d/pvfs-domain-{{ pvfs_domain_name }}.conf"]
    creates: /run/pvfs-domains/{{ pvfs_domain_name }}

# On each run, since an interrupted one may have written the file only.
- name: Define the domain
  ansible.builtin.command:
    argv: "{{ pvfs_domain_virsh + ['define', '--validate', pvfs_domain_home ~ '/domain.xml'] }}"
  changed_when: pvfs_domain_definition is changed

- name: Have it start with the host
  ansible.builtin.command:
    argv: "{{ pvfs_domain_virsh + ['autostart', '--domain', pvfs_domain_name] }}"
    creates: /etc/libvirt/qemu/autostart/{{ pvfs_domain_name }}.xml

- name: Note that the running domain is out of date
  ansible.builtin.copy:
    content: ""
    dest: "{{ pvfs_domain_stale }}"
    mode: "0644"
  when:
    - pvfs_domain_name in pvfs_domain_running.stdout_lines
    - pvfs_domain_files is changed or pvfs_domain_definition is changed

- name: Look for that note
  ansible.builtin.stat:
    path: "{{ pvfs_domain_stale }}"
  register: pvfs_domain_note

- name: Stop a domain that is out of date
  when: pvfs_domain_note.stat.exists and pvfs_domain_name in pvfs_domain_running.stdout_lines
  block:
    - name: Say that a restart is due
      ansible.builtin.debug:
        msg: Until {{ pvfs_domain_name }} is shut down and started, it keeps its old image and settings.
      when: not pvfs_domain_allow_restart | bool

    - name: Press its power button
      ansible.builtin.command:
        argv: "{{ pvfs_domain_virsh + ['shutdown', '--mode', 'acpi', '--domain', pvfs_domain_name] }}"
      changed_when: true
      register: pvfs_domain_shutdown
      when: pvfs_domain_allow_restart | bool

- name: Start the domain
  when: pvfs_domain_shutdown is changed or pvfs_domain_name not in pvfs_domain_running.stdout_lines
  block:
    - name: Wait until it is off
      ansible.builtin.command:
        argv: "{{ pvfs_domain_virsh + ['list', '--name'] }}"
      register: pvfs_domain_still
      changed_when: false
      until: pvfs_domain_name not in pvfs_domain_still.stdout_lines
      retries: 60
      delay: 1

    - name: Start it
      ansible.builtin.command:
        argv: "{{ pvfs_domain_virsh + ['start', '--domain', pvfs_domain_name] }}"
      changed_when: true

    - name: Remove the note
      ansible.builtin.file:
        path: "{{ pvfs_domain_stale }}"
        state: absent
