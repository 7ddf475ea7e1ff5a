---
- name: Install sudo with Ansible's module
  ansible.builtin.package:
    name: sudo
  when: not kluster_runtime_on_el8

- name: Install sudo and the launcher's Python with dnf's command
  ansible.builtin.command:
    argv: [dnf, install, -y, "{{ item | basename }}"]
    creates: "{{ item }}"
  loop: [/usr/bin/sudo, "{{ kluster_runtime_system_python }}"]
  when: kluster_runtime_on_el8
