---
- name: Remove the site
  hosts: all
  gather_facts: false
  roles:
    - role: kluster_gateway
      kluster_gateway_state: absent
  post_tasks:
    - name: Delete its folders
      ansible.builtin.file:
        path: "{{ item }}"
        state: absent
      loop: ["{{ site }}", "/run/kluster-{{ (site | hash('sha1'))[:12] }}"]
