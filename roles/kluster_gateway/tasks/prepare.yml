---
- name: Create the service's account
  when: __kluster_gateway_systemd
  block:
    - name: Look for the account
      ansible.builtin.getent:
        database: passwd
        key: "{{ kluster_gateway_user }}"
        fail_key: false

    - name: Create the account
      ansible.builtin.user:
        name: "{{ kluster_gateway_user }}"
        comment: Kluster gateway
        system: true
        home: "{{ kluster_gateway_state_dir }}"
        create_home: false
        shell: /usr/sbin/nologin
      when: not ansible_facts.getent_passwd[kluster_gateway_user]

- name: Create the config folder
  ansible.builtin.file:
    path: "{{ kluster_gateway_config_dir }}"
    state: directory
    mode: "{{ '0755' if __kluster_gateway_systemd else '0700' }}"

- name: Create the state folder
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    owner: "{{ __kluster_gateway_owner }}"
    mode: "0700"
    # The gateway's account could put a link in the place of its keys, and be given whatever that names.
    follow: "{{ item == kluster_gateway_state_dir or not __kluster_gateway_systemd }}"
  loop:
    - "{{ kluster_gateway_state_dir }}"
    - "{{ kluster_gateway_state_dir }}/keys"

- name: Install the issuer's key
  ansible.builtin.copy:
    content: "{{ kluster_gateway_issuer_key }}"
    dest: "{{ kluster_gateway_state_dir }}/keys/issuer.key"
    owner: "{{ __kluster_gateway_owner }}"
    mode: "0600"
    follow: false
  no_log: true
  diff: false
  when: kluster_gateway_issuer_key | length > 0
