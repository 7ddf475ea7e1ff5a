---
- name: Take the playbook from the role's README
  hosts: localhost
  gather_facts: false
  vars:
    readme: "{{ playbook_dir }}/../../roles/{{ lookup('ansible.builtin.env', 'ROLE') }}/README.md"
  tasks:
    - name: Write it where Molecule looks for it
      ansible.builtin.copy:
        content: "{{ lookup('ansible.builtin.file', readme) | regex_findall('(?s)```yaml(.*?)```') | first }}"
        dest: "{{ lookup('ansible.builtin.env', 'MOLECULE_EPHEMERAL_DIRECTORY') }}/example.yml"
        mode: "0644"
