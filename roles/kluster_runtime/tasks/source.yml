---
- name: Send Kluster's source
  kluster_source:
    dest: "{{ kluster_runtime_source_archive }}"
  register: __kluster_runtime_sent

- name: Note its digest
  ansible.builtin.set_fact:
    kluster_runtime_source_digest: "{{ __kluster_runtime_sent.digest }}"
