---
- name: Create the service's account
  ansible.builtin.user:
    name: "{{ kluster_gateway_user }}"
    comment: Kluster gateway
    system: true
    home: "{{ kluster_gateway_state_dir }}"
    create_home: false
    shell: /usr/sbin/nologin
  when: __kluster_gateway_systemd and not __kluster_gateway_found.answers.account.ok

- name: Install sudo
  ansible.builtin.include_tasks: sudo.yml
  when: kluster_gateway_user_group | length > 0 and not __kluster_gateway_found.answers.sudo.ok

- name: Create the folders for the config and the state
  kluster_files:
    files:
      - path: "{{ kluster_gateway_config_dir }}"
        state: directory
        mode: "{{ '0755' if __kluster_gateway_systemd else '0700' }}"
      - path: "{{ kluster_gateway_state_dir }}"
        state: directory
        owner: "{{ __kluster_gateway_owner }}"
        mode: "0700"

- name: Install the issuer's key
  when: kluster_gateway_issuer_key | length > 0
  block:
    - name: Create the keys' folder
      ansible.builtin.file:
        path: "{{ kluster_gateway_state_dir }}/keys"
        state: directory
        owner: "{{ __kluster_gateway_owner }}"
        mode: "0700"
        # The gateway's account could put a link in the place of its keys, and be given whatever that names.
        follow: "{{ not __kluster_gateway_systemd }}"

    - name: Write the key
      ansible.builtin.copy:
        content: "{{ kluster_gateway_issuer_key }}"
        dest: "{{ kluster_gateway_state_dir }}/keys/issuer.key"
        owner: "{{ __kluster_gateway_owner }}"
        mode: "0600"
        follow: false
      no_log: true
      diff: false
