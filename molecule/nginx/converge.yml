---
# The steps of docs/admins/put-nginx-in-front.md.
- name: Roll out the site, and add the gateway to nginx
  hosts: localhost
  gather_facts: false
  vars:
    project: "{{ playbook_dir | dirname | dirname }}"
  tasks:
    - name: Roll out the site
      ansible.builtin.command:
        argv: [ansible-playbook, "--inventory={{ playbook_dir }}/inventory", "{{ project }}/playbooks/site.yml", --skip-tags=verify]
      changed_when: true

    - name: Give nginx the manual's config
      ansible.builtin.copy:
        content: "{{ lookup('ansible.builtin.file', project ~ '/docs/admins/put-nginx-in-front.md') | regex_findall('(?s)```nginx(.*?)```') | first }}"
        dest: /etc/nginx/conf.d/kluster.conf
        mode: "0644"
      delegate_to: gateway.example.org

    - name: Reload nginx
      ansible.builtin.systemd_service:
        name: nginx
        state: reloaded
      delegate_to: gateway.example.org

- name: Compute
  ansible.builtin.import_playbook: ../../playbooks/verify.yml
