---
- name: Switch to the earlier release
  kluster_release:
    dir: "{{ kluster_runtime_dir }}"
    state: previous
    release: "{{ kluster_runtime_back_to }}"
