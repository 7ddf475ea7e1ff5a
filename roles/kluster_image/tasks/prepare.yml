---
- name: Look for the tools
  ansible.builtin.command:
    argv: ["{{ item }}", --version]
  loop: "{{ ['podman'] + ([kluster_image_apptainer] if kluster_image_sif_dir else []) }}"
  register: __kluster_image_tools
  changed_when: false
  failed_when: false
  check_mode: false

- name: Require them
  ansible.builtin.assert:
    that: __kluster_image_missing | length == 0
    fail_msg: >-
      {{ inventory_hostname }} cannot run {{ __kluster_image_missing | join(' or ') }}. Install podman there, and for
      SIF files Apptainer, whose path can be given as kluster_image_apptainer.
    quiet: true
  vars:
    __kluster_image_missing: "{{ __kluster_image_tools.results | rejectattr('rc', 'eq', 0) | map(attribute='item') }}"

- name: List the wheelhouse
  ansible.builtin.find:
    paths: ["{{ kluster_runtime_wheelhouse }}"]
    get_checksum: true
  register: __kluster_image_wheels
  when: kluster_runtime_wheelhouse | length > 0

- name: Require wheels in it
  ansible.builtin.assert:
    that: __kluster_image_wheels.matched | default(1) > 0
    fail_msg: "{{ inventory_hostname }} has no wheels in {{ kluster_runtime_wheelhouse }}. Fill it with make wheelhouse."
    quiet: true

- name: Create the build's folder
  ansible.builtin.file:
    path: "{{ __kluster_image_context }}"
    state: directory
    mode: "0755"

- name: Create the folder of the SIF files, and leave an existing one's mode alone
  ansible.builtin.shell:
    cmd: umask 022 && mkdir -p {{ kluster_image_sif_dir | quote }}
    creates: "{{ kluster_image_sif_dir }}"
  when: kluster_image_sif_dir | length > 0

- name: Send the build's scripts, and the lock
  ansible.builtin.copy:
    src: "{{ item }}"
    dest: "{{ __kluster_image_context }}/{{ item | basename }}"
    mode: "0644"
  loop: "{{ __kluster_image_installer + ['convert.sh'] }}"

# An import, which also brings that role's variables.
- name: Send Kluster's source, for the gateway's image
  ansible.builtin.import_role:
    name: kluster_runtime
    tasks_from: source
  vars:
    kluster_runtime_source_archive: "{{ __kluster_image_context }}/source.tar"
  when: __kluster_image_gateways | length > 0

- name: Start with no image on offer
  ansible.builtin.set_fact:
    kluster_image_settings: "{{ {} if kluster_image_offer == 'none' else {'defaults': __kluster_image_choices} }}"
    kluster_image_references: {}
