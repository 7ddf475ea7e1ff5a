---
- name: List podman's images
  ansible.builtin.command:
    argv: [podman, images, "--format={{ '{{.Repository}}:{{.Tag}}' }}"]
  register: __kluster_image_stored
  changed_when: false
  check_mode: false

- name: Remove every build of the images
  ansible.builtin.command:
    argv: [podman, rmi, "{{ item }}"]
  loop: "{{ __kluster_image_stored.stdout_lines | unique | select('match', 'localhost/' ~ __kluster_image_pattern ~ '$') }}"
  changed_when: true

- name: Find their SIF files
  ansible.builtin.find:
    paths: ["{{ kluster_image_sif_dir }}"]
    patterns: ["{{ __kluster_image_pattern }}\\.sif$"]
    use_regex: true
  register: __kluster_image_sifs
  when: kluster_image_sif_dir | length > 0

- name: Remove those, and the build's files
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: "{{ __kluster_image_sifs.files | default([]) | map(attribute='path') + [__kluster_image_context, __kluster_image_record] }}"
