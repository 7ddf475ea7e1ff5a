---
- name: Look for the base of {{ __kluster_image_entry.name }}
  ansible.builtin.command:
    argv: [podman, image, inspect, "--format={{ '{{.Id}}' }}", --, "{{ __kluster_image_base }}"]
  register: __kluster_image_had
  changed_when: false
  failed_when: false
  check_mode: false

- name: Require a base that no registry has
  ansible.builtin.assert:
    that: __kluster_image_had.rc == 0
    fail_msg: "{{ inventory_hostname }} has no image {{ __kluster_image_base }}. Bring it there with podman load."
    quiet: true
  when: __kluster_image_is_local and not ansible_check_mode

- name: Pull it
  ansible.builtin.command:
    argv: [podman, pull, --quiet, --, "{{ __kluster_image_base }}"]
  register: __kluster_image_pulled
  changed_when: __kluster_image_pulled.stdout != __kluster_image_had.stdout
  when: __kluster_image_had.rc != 0 or (kluster_image_pull | bool and not __kluster_image_is_local)

- name: Write the Containerfile
  ansible.builtin.template:
    src: Containerfile.j2
    dest: "{{ __kluster_image_context }}/Containerfile.{{ __kluster_image_entry.name }}"
    mode: "0600"

- name: Make the tag from all that goes into the image
  ansible.builtin.set_fact:
    __kluster_image_tag: "{{ (__kluster_image_inputs | to_json | hash('sha256'))[:12] }}"
  vars:
    __kluster_image_inputs:
      - "{{ __kluster_image_pulled.stdout | default('') or __kluster_image_had.stdout }}"
      - "{{ lookup('ansible.builtin.template', 'Containerfile.j2') }}"
      - "{{ query('ansible.builtin.file', *__kluster_image_installer) | hash('sha256') }}"
      - "{{ kluster_runtime_source_digest if __kluster_image_flavour == 'gateway' else '' }}"
      - "{{ __kluster_image_wheels.files | default([]) | map(attribute='checksum') | sort }}"
      - "{{ kluster_image_revision }}"
      - "{{ kluster_image_build_options }}"

- name: Look for an image with that tag
  ansible.builtin.command:
    argv: [podman, image, exists, "{{ __kluster_image_local }}"]
  register: __kluster_image_exists
  changed_when: __kluster_image_exists.rc == 1 and ansible_check_mode
  failed_when: __kluster_image_exists.rc > 1
  check_mode: false

# podman's cache of layers knows nothing of the mounted files, and would hide a change in them.
# SELinux's labels are off because a wheelhouse on a shared file system cannot be relabelled.
- name: Build {{ __kluster_image_local }}
  ansible.builtin.command:
    argv: >-
      {{ ['podman', 'build', '--pull=never', '--layers=false', '--force-rm', '--security-opt=label=disable',
          '--volume=' ~ __kluster_image_context ~ ':/mnt/context:ro']
         + (['--volume=' ~ kluster_runtime_wheelhouse ~ ':/mnt/wheelhouse:ro'] if kluster_runtime_wheelhouse else [])
         + kluster_image_build_options
         + ['--tag', __kluster_image_local, '--file', __kluster_image_context ~ '/Containerfile.' ~ __kluster_image_entry.name,
            __kluster_image_context] }}
  changed_when: true
  when: __kluster_image_exists.rc == 1

- name: Convert it to SIF
  ansible.builtin.command:
    argv: >-
      {{ ['bash', __kluster_image_context ~ '/convert.sh', __kluster_image_local, __kluster_image_sif,
          kluster_image_dir, kluster_image_apptainer] + kluster_image_sif_options }}
    creates: "{{ __kluster_image_sif }}"
  when: kluster_image_sif_dir | length > 0 and __kluster_image_flavour != 'gateway'

- name: Put it in the registry
  when: kluster_image_registry | length > 0
  block:
    # This fails for a new repository. If the cause is another, the push names it.
    - name: List the registry's tags
      ansible.builtin.command:
        argv: >-
          {{ ['podman', 'search', '--list-tags', '--limit=100000'] + kluster_image_registry_options
             + [__kluster_image_repository] }}
      register: __kluster_image_listed
      changed_when: ansible_check_mode and __kluster_image_tag not in __kluster_image_listed.stdout.split()
      failed_when: "'unknown flag' in __kluster_image_listed.stderr"
      check_mode: false

    - name: Push {{ __kluster_image_reference }}
      ansible.builtin.command:
        argv: >-
          {{ ['podman', 'push', '--quiet'] + kluster_image_registry_options
             + [__kluster_image_local, 'docker://' ~ __kluster_image_reference] }}
      changed_when: true
      when: __kluster_image_tag not in __kluster_image_listed.stdout.split()

- name: Note its reference
  ansible.builtin.set_fact:
    kluster_image_references: "{{ kluster_image_references | combine({__kluster_image_entry.name: __kluster_image_reference}) }}"

- name: Offer it to jobs
  ansible.builtin.set_fact:
    kluster_image_settings: >-
      {{ kluster_image_settings | combine({'environments': {__kluster_image_entry.name: __kluster_image_offer}}, recursive=true) }}
  when: kluster_image_offer != 'none' and __kluster_image_flavour != 'gateway'
